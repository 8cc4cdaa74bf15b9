"""Removes what has outlived its window, in small batches. A row that someone has locked is left for later."""

from collections import deque
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from itertools import accumulate
from typing import NamedTuple

from sqlalchemy import Connection, text

from outboxd.config.settings import Settings
from outboxd.store.intake import receipts
from outboxd.store.queue import deliveries

BATCH_ROWS = 500
BATCH_BYTES = 32 * 1024 * 1024
# A request that began before a token or a meter ended may still be using it.
GRACE_SECONDS = 3600


class Span(NamedTuple):
    """The times that a batch looks between. It goes on from the last, so as not to step over the rows removed."""

    after: datetime
    before: datetime


class Batch(NamedTuple):
    removed: int
    reached: datetime | None  # None if there is no more to do.


Step = Callable[[Connection, Span], Batch]


def _step(statement: str) -> Step:
    """The statement returns the time of each row that it removed."""
    prepared = text(statement)

    def step(connection: Connection, span: Span) -> Batch:
        times = connection.scalars(prepared, span._asdict()).all()
        return Batch(len(times), max(times) if len(times) == BATCH_ROWS else None)

    return step


def _oldest(table: str, time: str, condition: str = "true") -> str:
    return f"""ctid = ANY(ARRAY(
        SELECT ctid FROM {table} WHERE {time} >= :after AND {time} <= :before AND {condition}
        ORDER BY {time} LIMIT {BATCH_ROWS} FOR UPDATE SKIP LOCKED
    )) RETURNING {time}"""


def _oldest_events(endpoints: str, states: str) -> str:
    """The index runs by endpoint first, so no one time marks how far a batch has come."""
    return f"""ctid = ANY(ARRAY(
        SELECT oldest.ctid FROM webhook_endpoints e, unnest(ARRAY[{states}]) wanted, LATERAL (
            SELECT ctid FROM webhook_events WHERE endpoint_id = e.id AND state = wanted AND since <= :before
            ORDER BY since LIMIT {BATCH_ROWS} FOR UPDATE SKIP LOCKED
        ) oldest
        WHERE {endpoints} LIMIT {BATCH_ROWS}
    )) RETURNING CAST(:after AS timestamptz)"""


_tombstone_receipts = _step(f"""
    WITH expired AS MATERIALIZED (
        SELECT ctid, key, scope_id FROM receipts
        WHERE fingerprint IS NOT NULL AND expires_at >= :after AND expires_at <= :before
        ORDER BY expires_at LIMIT {BATCH_ROWS}
    )
    UPDATE receipts SET fingerprint = NULL
    WHERE ctid = ANY(ARRAY(SELECT ctid FROM expired WHERE {receipts.TRY_LOCK_KEY}))
    RETURNING expires_at
""")

_delete_tokens = _step(f"DELETE FROM credentials WHERE {_oldest('credentials', 'expires_at')}")
_delete_meters = _step(f"DELETE FROM meters WHERE {_oldest('meters', 'resets_at')}")

_FINISHED_EVENTS = _oldest_events("true", "'delivered', 'failed'")
_delete_events = _step(f"DELETE FROM webhook_events WHERE {_FINISHED_EVENTS}")

# An endpoint that is down is only probed, so most of its events never get the last attempt that would end them.
_DOWN = "(e.state <> 'active' OR (SELECT failures > 0 FROM jobs WHERE endpoint_id = e.id))"
_STRANDED_EVENTS = _oldest_events(_DOWN, "'pending'")
_give_up_events = _step(
    f"UPDATE webhook_events SET state = 'failed', since = now(), due_at = NULL WHERE {_STRANDED_EVENTS}"
)

_FINISHED = "state NOT IN ('queued', 'retrying', 'held')"

_LOCK_FINISHED = text(f"""
    SELECT m.id, m.size, changed_at
    FROM outcomes, LATERAL (SELECT id, size FROM messages WHERE id = message_id FOR NO KEY UPDATE SKIP LOCKED) m
    WHERE {_FINISHED} AND content_pruned = :content_pruned AND changed_at >= :after AND changed_at <= :before
    ORDER BY changed_at LIMIT {BATCH_ROWS}
""")

_STATES = text(f"SELECT message_id, {_FINISHED}, changed_at FROM outcomes WHERE message_id = ANY(CAST(:ids AS uuid[]))")

_MARK_PRUNED = text("UPDATE outcomes SET content_pruned = true WHERE message_id = ANY(CAST(:ids AS uuid[]))")

_DELETE_HISTORY = text("""
    WITH outcomes_gone AS (DELETE FROM outcomes WHERE message_id = ANY(CAST(:ids AS uuid[]))),
        attempts_gone AS (DELETE FROM attempts WHERE message_id = ANY(CAST(:ids AS uuid[]))),
        audit_gone AS (DELETE FROM audit WHERE message_id = ANY(CAST(:ids AS uuid[])))
    DELETE FROM messages WHERE id = ANY(CAST(:ids AS uuid[]))
""")


def _erase_contents(connection: Connection, span: Span) -> Batch:
    message_ids, reached = _lock_finished(connection, span, content_pruned=False)
    if message_ids:
        deliveries.erase(connection, message_ids)
        connection.execute(_MARK_PRUNED, {"ids": message_ids})
    return Batch(len(message_ids), reached)


def _delete_history(connection: Connection, span: Span) -> Batch:
    message_ids, reached = _lock_finished(connection, span, content_pruned=True)
    if message_ids:
        connection.execute(_DELETE_HISTORY, {"ids": message_ids})
    return Batch(len(message_ids), reached)


def _lock_finished(connection: Connection, span: Span, content_pruned: bool) -> tuple[list[str], datetime | None]:
    found = connection.execute(_LOCK_FINISHED, span._asdict() | {"content_pruned": content_pruned}).all()
    if not found:
        return [], None
    sizes = accumulate(0 if content_pruned else row.size for row in found)
    batch = found[: max(1, sum(total <= BATCH_BYTES for total in sizes))]
    # A new statement, for a new snapshot: a replay may have committed just before we took its message's lock.
    states = connection.execute(_STATES, {"ids": [row.id for row in batch]})
    message_ids = [message_id for message_id, finished, changed_at in states if finished and changed_at <= span.before]
    return message_ids, batch[-1].changed_at if len(found) == BATCH_ROWS or len(batch) < len(found) else None


class Sweep:
    """One pass over everything that is due. Run `next_batch`, each in its own transaction, until it is `done`."""

    def __init__(self, settings: Settings) -> None:
        self._steps: dict[str, tuple[Step, float]] = {
            "receipts": (_tombstone_receipts, 0),
            "contents": (_erase_contents, min(settings.content_seconds, settings.history_seconds)),
            "histories": (_delete_history, settings.history_seconds),
            "stranded_events": (_give_up_events, settings.webhook_give_up_seconds),
            "events": (_delete_events, settings.event_seconds),
            "tokens": (_delete_tokens, GRACE_SECONDS),
            "meters": (_delete_meters, GRACE_SECONDS),
        }
        self._left = deque(self._steps)
        self._began: datetime | None = None
        self._reached: datetime | None = None
        self.removed = dict.fromkeys(self._steps, 0)

    @property
    def done(self) -> bool:
        return not self._left

    def next_batch(self, connection: Connection) -> None:
        # Windows are measured from the sweep's start, so that it ends however fast new rows come due.
        self._began = self._began or deliveries.now(connection)
        name = self._left[0]
        step, window_seconds = self._steps[name]
        span = Span(self._reached or datetime.min.replace(tzinfo=UTC), self._began - timedelta(seconds=window_seconds))
        removed, self._reached = step(connection, span)
        self.removed[name] += removed
        if self._reached is None:
            self._left.popleft()
