"""Runs of bulk actions, and which run last replayed each message."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from msgspec import Struct
from sqlalchemy import Connection, text

from outboxd.delivery.model import Delivery
from outboxd.errors import NotFound
from outboxd.store.db import SEARCH, row_as, rows_as, to_array, to_json, transaction

Action = Literal["replay", "cancel", "resolve"]

KEPT_DAYS = 30


class Run(Struct):
    id: int
    action: Action
    state: Literal["running", "interrupted", "finished", "cancelled"]
    actor: str
    reason: str
    selection: str
    planned: int
    changed: dict[str, int]  # By risk.
    passed_over: dict[str, int]  # By reason: in the preview, but changed before the run reached them.
    started_at: datetime
    last_due_at: datetime | None

    @property
    def changed_count(self) -> int:
        return sum(self.changed.values())

    @property
    def handled(self) -> int:
        return self.changed_count + sum(self.passed_over.values())


class NewRun(NamedTuple):
    action: Action
    actor: str
    reason: str
    selection: str
    planned: int
    rate: float | None
    idempotency_key: str
    fingerprint: bytes


class KeyedRun(NamedTuple):
    id: int
    fingerprint: bytes


class ReplayOverlap(NamedTuple):
    """The inputs to the check for an earlier replay of the same message."""

    asked_at: datetime
    again: bool


_REPEATED = "action = 'replay' AND cancelled_at IS NULL AND active_at > now() - interval '1 day'"

# The earlier run that a new replay must not repeat for a message: one that overlaps it in time, one that was
# interrupted, or one whose slot for the message is still to come. Expects outbox o, replayed r and a ReplayOverlap.
REPLAYED_BY = f"""
    CASE WHEN r.run_id IN (
        SELECT id FROM runs WHERE {_REPEATED}
            AND (active_at >= :asked_at OR (NOT :again AND finished_at IS NULL))
    ) OR (NOT :again AND o.due_at = r.due_at AND o.status <> 'parked') THEN r.run_id END
"""

_INTERRUPTED = "cancelled_at IS NULL AND finished_at IS NULL AND active_at < now() - interval '30 seconds'"

_SELECT = f"""
    SELECT id, action,
        CASE WHEN cancelled_at IS NOT NULL THEN 'cancelled' WHEN finished_at IS NOT NULL THEN 'finished'
            WHEN {_INTERRUPTED} THEN 'interrupted' ELSE 'running' END AS state,
        actor, reason, selection, planned, changed, passed_over, started_at, last_due_at
    FROM runs
"""

_START = text(f"""
    INSERT INTO runs ({", ".join(NewRun._fields)}) VALUES ({", ".join(f":{name}" for name in NewRun._fields)})
    ON CONFLICT (idempotency_key) DO NOTHING RETURNING id
""")

# Repeating an interrupted run does the rest, so its key passes to the repeat.
_FREE_KEY = text(f"""
    UPDATE runs SET idempotency_key = NULL
    WHERE idempotency_key = :idempotency_key AND fingerprint = :fingerprint AND {_INTERRUPTED}
""")

_FIRST_FREE_SLOT = text(f"""
    SELECT greatest(now(), max(last_due_at)) FROM runs
    WHERE {_REPEATED} AND finished_at IS NULL AND selection = :selection
""")

_CHANGED_SINCE = text("""
    SELECT message_id, CAST(detail->>'run' AS bigint) AS run_id FROM unnest(CAST(:ids AS uuid[])) wanted, LATERAL (
        SELECT * FROM audit WHERE message_id = wanted AND at >= :since AND detail->'run' IS NOT NULL LIMIT 1
    ) entry
""")

_TALLY = text("SELECT changed, passed_over FROM runs WHERE id = :id AND cancelled_at IS NULL FOR UPDATE")
_ADVANCE = text("""
    UPDATE runs SET changed = CAST(:changed AS jsonb), passed_over = CAST(:passed_over AS jsonb),
        active_at = clock_timestamp(), last_due_at = greatest(last_due_at, CAST(:last_due_at AS timestamptz))
    WHERE id = :id
""")

# A repeat that gets to the end has finished the interrupted run's work too.
_FINISH = text("""
    UPDATE runs SET finished_at = now() FROM runs own
    WHERE own.id = :id AND runs.finished_at IS NULL AND (runs.id = own.id OR (
        (runs.action, runs.selection) = (own.action, own.selection)
        AND runs.active_at < own.started_at
    ))
""")


_MARK = text("""
    INSERT INTO replayed (message_id, run_id, due_at)
    SELECT message_id, :run_id, due_at
    FROM json_to_recordset(CAST(:marks AS json)) AS marks(message_id uuid, due_at timestamptz)
    ON CONFLICT (message_id) DO UPDATE SET (run_id, due_at) = (excluded.run_id, excluded.due_at)
""")

_SET_PACE = text("""
    UPDATE outbox SET paced_by = :run_id
    WHERE message_id = ANY(CAST(:ids AS uuid[])) AND paced_by IS DISTINCT FROM CAST(:run_id AS bigint)
""")

_OLD = f"greatest(active_at, last_due_at) < now() - interval '{KEPT_DAYS} days'"
_FORGET_MARKS = text(f"""
    DELETE FROM replayed WHERE message_id = ANY(ARRAY(
        SELECT message_id FROM replayed WHERE run_id = ANY(ARRAY(SELECT id FROM runs WHERE {_OLD}))
        LIMIT :most FOR UPDATE SKIP LOCKED
    ))
""")
_FORGET_RUNS = text(f"""
    DELETE FROM runs WHERE id = ANY(ARRAY(
        SELECT id FROM runs WHERE {_OLD} AND NOT EXISTS (SELECT FROM replayed WHERE run_id = runs.id)
        FOR UPDATE SKIP LOCKED
    ))
""")


def start(connection: Connection, run: NewRun) -> int | None:
    """Record a run, and return its ID. Return None if another has its key."""
    connection.execute(_FREE_KEY, run._asdict())
    return connection.execute(_START, run._asdict()).scalar()


def find_by_key(connection: Connection, key: str) -> KeyedRun | None:
    statement = text("SELECT id, fingerprint FROM runs WHERE idempotency_key = :key")
    return row_as(KeyedRun, connection.execute(statement, {"key": key}))


def first_free_slot(connection: Connection, selection: str) -> datetime:
    """Return when a paced replay may start. The repeat of an unfinished run starts after that run's slots."""
    slot: datetime = connection.execute(_FIRST_FREE_SLOT, {"selection": selection}).scalar_one()
    return slot


def changed_since(connection: Connection, message_ids: Sequence[str], since: datetime) -> dict[str, int]:
    """Return the messages that a run has changed since that time, each with that run."""
    rows = connection.execute(_CHANGED_SINCE, {"ids": to_array(message_ids), "since": since})
    return {row.message_id: row.run_id for row in rows}


def advance(
    connection: Connection,
    run_id: int,
    changed: Mapping[str, int],
    passed_over: Mapping[str, int],
    last_due_at: datetime | None,
) -> bool:
    """Add to the counts. Return False if the run has been cancelled; the transaction must then roll back."""
    before = connection.execute(_TALLY, {"id": run_id}).first()
    if before is None:
        return False
    counts = {
        "changed": to_json(dict(Counter(before.changed) + Counter(changed))),
        "passed_over": to_json(dict(Counter(before.passed_over) + Counter(passed_over))),
    }
    connection.execute(_ADVANCE, counts | {"id": run_id, "last_due_at": last_due_at})
    return True


def finish(connection: Connection, run_id: int) -> None:
    connection.execute(_FINISH, {"id": run_id})


def stop(connection: Connection, run_id: int) -> None:
    """Cancel a run. Once this commits, the run changes nothing more."""
    statement = text("UPDATE runs SET cancelled_at = coalesce(cancelled_at, now()) WHERE id = :id")
    connection.execute(statement, {"id": run_id})


def get(connection: Connection, run_id: int) -> Run:
    if run := row_as(Run, connection.execute(text(f"{_SELECT} WHERE id = CAST(:id AS numeric)"), {"id": run_id})):
        return run
    raise NotFound(f"There is no run {run_id}. See `outboxd runs`.")


def latest(connection: Connection, limit: int) -> list[Run]:
    return rows_as(Run, connection.execute(text(f"{_SELECT} ORDER BY id DESC LIMIT :limit"), {"limit": limit}))


def mark(connection: Connection, run_id: int, replayed: Sequence[Delivery], paced: bool) -> None:
    """Note that this run has replayed these messages. They keep to its rate, and no longer to an earlier run's."""
    marks = [{"message_id": delivery.message_id, "due_at": delivery.due_at} for delivery in replayed]
    connection.execute(_MARK, {"run_id": run_id, "marks": to_json(marks)})
    message_ids = to_array(delivery.message_id for delivery in replayed)
    connection.execute(_SET_PACE, {"run_id": run_id if paced else None, "ids": message_ids})


@transaction(SEARCH)
def trim(connection: Connection, max_marks: int) -> None:
    """Delete old runs, and up to `max_marks` of their rows in `replayed`."""
    connection.execute(_FORGET_MARKS, {"most": max_marks})
    connection.execute(_FORGET_RUNS)
