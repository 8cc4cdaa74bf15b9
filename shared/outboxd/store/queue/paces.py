"""The pace of each replay that has a rate, which all workers share."""

from collections.abc import Collection, Mapping
from datetime import datetime

from msgspec import Struct
from sqlalchemy import Connection, text

from outboxd.store.db import rows_as, to_json


class Pace(Struct):
    run_id: int
    rate: float
    next_turn_at: datetime  # When its next mail may be sent.
    next_slot_at: datetime  # When the next mail that is held back comes due.


_LOCK = text("""
    SELECT id AS run_id, rate, next_turn_at, next_slot_at FROM runs
    WHERE id = ANY(CAST(:ids AS bigint[])) ORDER BY id FOR UPDATE
""")

_SAVE = text("""
    UPDATE runs SET next_turn_at = :next_turn_at, next_slot_at = :next_slot_at WHERE id = :run_id
""")

_HOLD_BACK = text("""
    UPDATE outbox SET status = 'waiting',
        due_at = CAST(CAST(:slots AS jsonb)->>CAST(message_id AS text) AS timestamptz),
        claim_token = NULL, leased_by = NULL, provider = NULL, provider_identity = NULL, dedupe_seconds = NULL,
        claimed_at = NULL, lease_until = NULL
    WHERE message_id = ANY(CAST(:ids AS uuid[]))
""")


def lock(connection: Connection, run_ids: Collection[int]) -> list[Pace]:
    return rows_as(Pace, connection.execute(_LOCK, {"ids": list(run_ids)}))


def save(connection: Connection, pace: Pace) -> None:
    times = {"next_turn_at": pace.next_turn_at, "next_slot_at": pace.next_slot_at}
    connection.execute(_SAVE, times | {"run_id": pace.run_id})


def hold_back(connection: Connection, slots: Mapping[str, datetime]) -> None:
    """End the leases of these locked rows, which must not be started, and make each due at its slot."""
    if slots:
        connection.execute(_HOLD_BACK, {"ids": list(slots), "slots": to_json(slots)})
