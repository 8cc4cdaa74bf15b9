"""Each step removes one small batch of old rows. A row that someone has locked is left for later."""

from collections.abc import Callable, Iterable
from datetime import datetime
from itertools import accumulate
from typing import NamedTuple

from sqlalchemy import Connection, text

from outboxd.delivery.model import UNFINISHED
from outboxd.store.db import literals
from outboxd.store.intake import receipts
from outboxd.store.queue import deliveries

BATCH_ROWS = 500
BATCH_BYTES = 32 * 1024 * 1024


class Span(NamedTuple):
    """The times that a batch looks between. `after` is where the last batch ended, to skip the dead rows before it."""

    after: datetime
    before: datetime


class Batch(NamedTuple):
    removed: int
    reached: datetime | None  # None if there is no more to do.


Step = Callable[[Connection, Span], Batch]


def _step(statement: str) -> Step:
    """Make a step from a statement that returns the time of each row that it removed."""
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
    """Like `_oldest`, for webhooks. Their index starts with the endpoint, so each batch starts from the beginning."""
    return f"""ctid = ANY(ARRAY(
        SELECT oldest.ctid FROM webhook_endpoints e, unnest(ARRAY[{states}]) wanted, LATERAL (
            SELECT ctid FROM webhook_events WHERE endpoint_id = e.id AND state = wanted AND since <= :before
            ORDER BY since LIMIT {BATCH_ROWS} FOR UPDATE SKIP LOCKED
        ) oldest
        WHERE {endpoints} LIMIT {BATCH_ROWS}
    )) RETURNING CAST(:after AS timestamptz)"""


tombstone_receipts = _step(f"""
    WITH expired AS MATERIALIZED (
        SELECT ctid, key, scope_id FROM receipts
        WHERE fingerprint IS NOT NULL AND expires_at >= :after AND expires_at <= :before
        ORDER BY expires_at LIMIT {BATCH_ROWS}
    )
    UPDATE receipts SET fingerprint = NULL
    WHERE ctid = ANY(ARRAY(SELECT ctid FROM expired WHERE {receipts.TRY_LOCK_KEY}))
    RETURNING expires_at
""")

# An expired key stays, like a revoked one, because the audit trail names it.
delete_tokens = _step(f"DELETE FROM credentials WHERE {_oldest('credentials', 'expires_at', 'parent_id IS NOT NULL')}")
delete_quota_counters = _step(f"DELETE FROM meters WHERE {_oldest('meters', 'resets_at')}")

_FINISHED_EVENTS = _oldest_events("true", "'delivered', 'failed'")
delete_webhooks = _step(f"DELETE FROM webhook_events WHERE {_FINISHED_EVENTS}")

# An endpoint that is down is only probed, so most of its events never get the last attempt that would end them.
_DOWN = "(e.state <> 'active' OR (SELECT failures > 0 FROM jobs WHERE endpoint_id = e.id))"
_STRANDED_EVENTS = _oldest_events(_DOWN, "'pending'")
fail_stranded_webhooks = _step(
    f"UPDATE webhook_events SET state = 'failed', since = now(), due_at = NULL WHERE {_STRANDED_EVENTS}"
)

_FINISHED = f"state NOT IN ({literals(UNFINISHED)})"

_LOCK_FINISHED = text(f"""
    SELECT m.id, m.size, changed_at
    FROM outcomes, LATERAL (SELECT id, size FROM messages WHERE id = message_id FOR NO KEY UPDATE SKIP LOCKED) m
    WHERE {_FINISHED} AND content_pruned = :content_pruned AND changed_at >= :after AND changed_at <= :before
    ORDER BY changed_at LIMIT {BATCH_ROWS}
""")

_STATES = text(
    f"SELECT message_id, {_FINISHED} AS finished, changed_at FROM outcomes WHERE message_id = ANY(CAST(:ids AS uuid[]))"
)

_MARK_PRUNED = text("UPDATE outcomes SET content_pruned = true WHERE message_id = ANY(CAST(:ids AS uuid[]))")

_DELETE_HISTORY = text("""
    WITH outcomes_gone AS (DELETE FROM outcomes WHERE message_id = ANY(CAST(:ids AS uuid[]))),
        attempts_gone AS (DELETE FROM attempts WHERE message_id = ANY(CAST(:ids AS uuid[]))),
        headers_gone AS (DELETE FROM message_id_headers WHERE message_id = ANY(CAST(:ids AS uuid[]))),
        erasures_gone AS (DELETE FROM erasures WHERE message_id = ANY(CAST(:ids AS uuid[]))),
        audit_gone AS (DELETE FROM audit WHERE message_id = ANY(CAST(:ids AS uuid[])))
    DELETE FROM messages WHERE id = ANY(CAST(:ids AS uuid[]))
""")

_LOCK_EXPIRED = text(f"""
    SELECT m.id, m.size, due_at
    FROM erasures, LATERAL (SELECT id, size FROM messages WHERE id = message_id FOR NO KEY UPDATE SKIP LOCKED) m
    WHERE due_at >= :after AND due_at <= :before ORDER BY due_at LIMIT {BATCH_ROWS}
""")

# Mail that a replay has put back in the outbox is left to the workers, which erase it as they expire it.
_TAKE_ERASURES = text("""
    WITH taken AS (DELETE FROM erasures WHERE message_id = ANY(CAST(:ids AS uuid[])) RETURNING message_id)
    SELECT message_id FROM taken
    WHERE (SELECT erased_at IS NULL FROM messages WHERE id = taken.message_id)
        AND (SELECT true FROM outbox WHERE message_id = taken.message_id) IS NULL
""")


def erase_expired(connection: Connection, span: Span) -> Batch:
    """Erase sensitive mail that was held, failed or cancelled by an operator, and has now expired."""
    found = connection.execute(_LOCK_EXPIRED, span._asdict()).all()
    if not found:
        return Batch(0, None)
    batch = found[: how_many_fit(row.size for row in found)]
    message_ids = connection.scalars(_TAKE_ERASURES, {"ids": [row.id for row in batch]}).all()
    deliveries.erase(connection, message_ids)
    return Batch(len(message_ids), batch[-1].due_at if len(found) == BATCH_ROWS or len(batch) < len(found) else None)


def erase_contents(connection: Connection, span: Span) -> Batch:
    message_ids, reached = _lock_finished(connection, span, content_pruned=False)
    if message_ids:
        deliveries.erase(connection, message_ids)
        connection.execute(_MARK_PRUNED, {"ids": message_ids})
    return Batch(len(message_ids), reached)


def delete_history(connection: Connection, span: Span) -> Batch:
    message_ids, reached = _lock_finished(connection, span, content_pruned=True)
    if message_ids:
        connection.execute(_DELETE_HISTORY, {"ids": message_ids})
    return Batch(len(message_ids), reached)


def _lock_finished(connection: Connection, span: Span, content_pruned: bool) -> tuple[list[str], datetime | None]:
    found = connection.execute(_LOCK_FINISHED, span._asdict() | {"content_pruned": content_pruned}).all()
    if not found:
        return [], None
    batch = found[: how_many_fit(0 if content_pruned else row.size for row in found)]
    # A new statement, for a new snapshot: a replay may have committed just before we took its message's lock.
    states = connection.execute(_STATES, {"ids": [row.id for row in batch]})
    message_ids = [row.message_id for row in states if row.finished and row.changed_at <= span.before]
    return message_ids, batch[-1].changed_at if len(found) == BATCH_ROWS or len(batch) < len(found) else None


def how_many_fit(sizes: Iterable[int]) -> int:
    return max(1, sum(total <= BATCH_BYTES for total in accumulate(sizes)))
