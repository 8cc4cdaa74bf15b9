"""Finds the outbox rows whose time has come: due retries, expired leases and deadlines."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, text

from outboxd.store.db import ONE_STATEMENT, transaction
from outboxd.store.queue import providers
from outboxd.store.queue.claims import Partition

MAX_ROWS_PER_STEP = 2000


class PollResult(NamedTuple):
    promoted: int
    partitions: list[Partition]  # Those that have ready rows.
    stopped_providers: list[str]
    next_due_in: float | None
    has_expired_leases: bool
    has_past_deadlines: bool
    has_sender_pauses: bool


# After a restart of the server, workers get one lease to record what they sent while it was away.
_EXPIRED = """
    status = 'leased' AND lease_until < now()
    AND pg_postmaster_start_time() < now() - make_interval(secs => :lease_seconds)
"""
_PAST_DEADLINE = "review_at <= now() AND claim_token IS NULL"

_POLL = text(f"""
    WITH promoted AS (
        UPDATE outbox SET status = 'ready' WHERE message_id = ANY(ARRAY(
            SELECT message_id FROM outbox WHERE status = 'waiting' AND due_at <= now()
            ORDER BY due_at LIMIT {MAX_ROWS_PER_STEP} FOR UPDATE SKIP LOCKED
        ))
        RETURNING pinned_to, solo
    )
    SELECT
        (SELECT count(*) FROM promoted) AS promoted,
        (
            SELECT coalesce(json_agg(json_build_object('pinned_to', pin, 'isolated', alone)), '[]')
            FROM unnest(array_append(CAST(:providers AS text[]), '')) pin, unnest(ARRAY[false, true]) alone
            WHERE (pin, alone) IN (SELECT * FROM promoted) OR (
                SELECT true FROM outbox WHERE status = 'ready' AND pinned_to = pin AND solo = alone
                ORDER BY account_id LIMIT 1
            )
        ) AS partitions,
        ARRAY(SELECT name FROM providers WHERE {providers.PAUSED_OR_THROTTLED}) AS stopped_providers,
        (
            SELECT CAST(extract(epoch FROM min(due_at) - now()) AS float8)
            FROM outbox WHERE status = 'waiting' AND due_at > now()
        ) AS next_due_in,
        (SELECT true FROM outbox WHERE {_EXPIRED} ORDER BY lease_until LIMIT 1) IS NOT NULL AS has_expired_leases,
        (SELECT true FROM outbox WHERE {_PAST_DEADLINE} ORDER BY review_at LIMIT 1) IS NOT NULL AS has_past_deadlines,
        EXISTS (SELECT FROM sender_pauses) AS has_sender_pauses
""")

_FIND_EXPIRED = text(f"SELECT message_id FROM outbox WHERE {_EXPIRED} ORDER BY lease_until LIMIT {MAX_ROWS_PER_STEP}")
_STILL_EXPIRED = text(
    "SELECT message_id FROM outbox WHERE message_id = ANY(CAST(:ids AS uuid[])) AND lease_until < now()"
)
_FIND_PAST_DEADLINE = text(
    f"SELECT message_id FROM outbox WHERE {_PAST_DEADLINE} ORDER BY review_at LIMIT {MAX_ROWS_PER_STEP}"
)


@transaction(ONE_STATEMENT)
def poll(connection: Connection, provider_names: Sequence[str], lease_seconds: float) -> PollResult:
    """Make due rows ready, and report what else needs doing. This one statement is all that an idle worker runs."""
    row = connection.execute(_POLL, {"providers": provider_names, "lease_seconds": lease_seconds}).one()
    return PollResult(**row._mapping)._replace(partitions=[Partition(**one) for one in row.partitions])


def find_expired_leases(connection: Connection, lease_seconds: float) -> Sequence[str]:
    return connection.scalars(_FIND_EXPIRED, {"lease_seconds": lease_seconds}).all()


def still_expired(connection: Connection, message_ids: Sequence[str]) -> set[str]:
    return set(connection.scalars(_STILL_EXPIRED, {"ids": message_ids}))


def find_past_deadline(connection: Connection) -> Sequence[str]:
    return connection.scalars(_FIND_PAST_DEADLINE).all()
