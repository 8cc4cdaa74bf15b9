"""Finds what a worker has to do: ready mail, due retries, expired leases, deadlines and open breakers."""

from collections.abc import Sequence

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, text

from outboxd.store.db import ONE_STATEMENT, transaction
from outboxd.store.identity.streams import route_sql
from outboxd.store.queue import breakers, workers
from outboxd.store.queue.breakers import BreakerRow
from outboxd.store.queue.claims import ONLY_PROVIDER, Partition
from outboxd.store.queue.retries import MAX_ROWS_PER_STEP


class ParkedGroup(Struct):
    """The mail of one account and stream that waits for one breaker."""

    breaker_id: int
    account_id: int
    stream: str
    sender: str
    route: tuple[str, ...]


class PollResult(Struct):
    now: float
    promoted: int
    partitions: list[Partition]  # Those that have ready rows.
    has_routes: bool
    paused_providers: list[str]
    resumed_at: dict[str, float]  # For the providers that an operator has just resumed.
    breakers: list[BreakerRow]
    parked: list[ParkedGroup]
    next_due_in: float | None
    has_expired_leases: bool
    has_past_deadlines: bool
    has_due_breakers: bool


# After a restart of the server, workers get one lease to record what they sent while it was down.
_SERVER_IS_SETTLED = "pg_postmaster_start_time() < now() - make_interval(secs => :lease_seconds)"
_OF_DEAD_WORKER = f"leased_by = ANY({workers.DEAD})"
_EXPIRED = f"""
    SELECT message_id FROM outbox WHERE status = 'leased' AND lease_until < now() AND {_SERVER_IS_SETTLED}
    UNION ALL
    SELECT message_id FROM outbox
    WHERE status = 'leased' AND cardinality({workers.DEAD}) > 0 AND {_OF_DEAD_WORKER}
"""
_PAST_DEADLINE = "SELECT message_id FROM outbox WHERE review_at <= now() AND claim_token IS NULL ORDER BY review_at"

_READY = f"SELECT {ONLY_PROVIDER} AS provider, solo FROM outbox WHERE status = 'ready'"
_UNPINNED = f"SELECT true FROM outbox WHERE status = 'ready' AND {ONLY_PROVIDER} = '' AND solo = hops.solo"

# Hop through the index from one provider's rows to the next. Those of no provider are then split by their routes.
_PARTITIONS = f"""(
    WITH RECURSIVE hops AS (
        ({_READY} ORDER BY 1, 2 LIMIT 1)
        UNION ALL
        SELECT next.* FROM hops, LATERAL (
            {_READY} AND ({ONLY_PROVIDER}, solo) > (hops.provider, hops.solo) ORDER BY 1, 2 LIMIT 1
        ) next
    )
    SELECT coalesce(json_agg(found), '[]') FROM (
        SELECT provider, solo AS isolated, CAST('{{}}' AS text[]) AS route FROM hops
        UNION
        SELECT '', solo, route FROM hops, accounts a
        WHERE provider = '' AND route <> '{{}}' AND paused_at IS NULL AND ({_UNPINNED} AND account_id = a.id LIMIT 1)
        UNION
        SELECT '', solo, route FROM hops, streams s
        WHERE provider = '' AND route <> '{{}}'
            AND ({_UNPINNED} AND account_id = s.account_id AND stream = s.name LIMIT 1)
    ) found
)"""

_PARKED_ROWS = "SELECT parked_by, account_id, stream FROM outbox WHERE status = 'parked'"
_PARKED = f"""(
    WITH RECURSIVE hops AS (
        ({_PARKED_ROWS} ORDER BY 1, 2, 3 LIMIT 1)
        UNION ALL
        SELECT next.* FROM hops, LATERAL (
            {_PARKED_ROWS} AND (parked_by, account_id, stream) > (hops.parked_by, hops.account_id, hops.stream)
            ORDER BY 1, 2, 3 LIMIT 1
        ) next
    )
    SELECT coalesce(json_agg(json_build_object(
        'breaker_id', parked_by, 'account_id', account_id, 'stream', stream,
        'sender', coalesce((SELECT sender FROM breakers WHERE id = parked_by), ''),
        'route', {route_sql("hops.account_id", "hops.stream")}
    )), '[]') FROM hops
)"""

_POLL = text(f"""
    WITH promoted AS (
        UPDATE outbox SET status = 'ready' WHERE message_id = ANY(ARRAY(
            SELECT message_id FROM outbox WHERE status = 'waiting' AND due_at <= now()
            ORDER BY due_at LIMIT {MAX_ROWS_PER_STEP} FOR UPDATE SKIP LOCKED
        ))
        RETURNING 1
    )
    SELECT CAST(json_build_object(
        'now', extract(epoch FROM now()),
        'promoted', (SELECT count(*) FROM promoted),
        'partitions', {_PARTITIONS},
        'has_routes', EXISTS (SELECT FROM accounts WHERE route <> '{{}}')
            OR EXISTS (SELECT FROM streams WHERE route <> '{{}}'),
        'paused_providers', ARRAY(SELECT name FROM providers WHERE paused_at IS NOT NULL),
        'resumed_at', (
            SELECT coalesce(json_object_agg(name, extract(epoch FROM resumed_at)), '{{}}') FROM providers
            WHERE resumed_at > now() - interval '1 minute'
        ),
        'breakers', {breakers.ACTIVE},
        'parked', {_PARKED},
        'next_due_in', (
            SELECT extract(epoch FROM min(due_at) - now()) FROM outbox WHERE status = 'waiting' AND due_at > now()
        ),
        'has_expired_leases', EXISTS ({_EXPIRED}),
        'has_past_deadlines', ({_PAST_DEADLINE} LIMIT 1) IS NOT NULL,
        'has_due_breakers', EXISTS (SELECT FROM breakers WHERE review_at <= now())
    ) AS text)
""")

_READY_PARTITIONS = text(f"SELECT CAST({_PARTITIONS} AS text)")
_FIND_EXPIRED = text(f"{_EXPIRED} LIMIT {MAX_ROWS_PER_STEP}")
_STILL_EXPIRED = text(f"""
    SELECT message_id FROM outbox
    WHERE message_id = ANY(CAST(:ids AS uuid[])) AND claim_token IS NOT NULL
        AND (lease_until < now() OR {_OF_DEAD_WORKER})
""")
_FIND_PAST_DEADLINE = text(f"{_PAST_DEADLINE} LIMIT {MAX_ROWS_PER_STEP}")


@transaction(ONE_STATEMENT)
def poll(connection: Connection, lease_seconds: float) -> PollResult:
    """Make due rows ready, and report what else needs doing. The partitions do not yet show the rows made ready."""
    document = connection.execute(_POLL, {"lease_seconds": lease_seconds}).scalar_one()
    return msgspec.json.decode(document, type=PollResult)


@transaction(ONE_STATEMENT)
def ready_partitions(connection: Connection) -> list[Partition]:
    return msgspec.json.decode(connection.execute(_READY_PARTITIONS).scalar_one(), type=list[Partition])


def find_expired_leases(connection: Connection, lease_seconds: float) -> Sequence[str]:
    return connection.scalars(_FIND_EXPIRED, {"lease_seconds": lease_seconds}).all()


def still_expired(connection: Connection, message_ids: Sequence[str]) -> set[str]:
    return set(connection.scalars(_STILL_EXPIRED, {"ids": message_ids}))


def find_past_deadline(connection: Connection) -> Sequence[str]:
    return connection.scalars(_FIND_PAST_DEADLINE).all()
