"""Claims outbox rows for a worker, in one statement."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct, structs
from sqlalchemy import Connection, text

from outboxd.delivery.attempts import Claimed
from outboxd.delivery.model import Lease, ProviderInfo
from outboxd.store import suppressions
from outboxd.store.db import ONE_STATEMENT, UTF8_BYTES, lateral_join, transaction
from outboxd.store.identity.streams import route_sql
from outboxd.store.queue import deliveries

Claim = tuple[str, str]  # A message's ID, and the token of the claim that leased it.


class Partition(Struct, frozen=True):
    """A part of the ready rows that is claimed by itself, because all of it may go to the same providers."""

    provider: str = ""  # The only one that may send it, because of a pin or a replay's --via.
    route: tuple[str, ...] = ()  # Otherwise the route of its streams or accounts. Empty for the default.
    isolated: bool = False


class ClaimRequest(NamedTuple):
    token: str
    worker_id: str
    provider: ProviderInfo  # The one that is expected to send the mail.
    lease_seconds: float
    partition: Partition
    max_rows: int
    max_bytes: int
    max_started: int  # How many of the first rows to start as well, so that they can go at once.
    after_account: int
    skipped_accounts: list[int]
    unstarted_accounts: list[int]
    lacks: int = 0  # The features that the provider lacks. Mail that needs one is not started.
    other_routes: Sequence[tuple[str, ...]] = ()  # Those whose mail is claimed too, as it goes to the same provider.
    retries_first: bool = False  # Otherwise new mail goes before the retries of its priority.


class ClaimResult(NamedTuple):
    claimed: list[Claimed]
    more: bool = False  # The partition may have more for this worker.
    unreadable: Sequence[str] = ()  # Leased too, but their stored state cannot be decoded.


MAX_ACCOUNTS_PER_CLAIM = 50

# As the index outbox_ready has it.
ONLY_PROVIDER = "CASE pinned_to WHEN '' THEN via ELSE pinned_to END"
_IN_PARTITION = f"status = 'ready' AND {ONLY_PROVIDER} = :only_provider AND solo = :isolated"
# A pin from before identities were stored matches any provider of its name that dedupes.
_PIN_MATCHES = """
    (pinned_to = '' OR CAST(:dedupe_seconds AS float8) IS NOT NULL AND coalesce(pinned_identity = :identity, true))
"""

# A lane is one account's ready rows of one stream and rank. They are neighbours in the index, oldest first.
_LANE_HEADS = f"""
    SELECT stream, priority, failed_at IS NOT NULL AS is_retry, due_at FROM outbox
    WHERE {_IN_PARTITION} AND account_id = ring.account_id
"""
_IN_LANE = f"""
    {_IN_PARTITION} AND account_id = turns.account_id
    AND stream = lane.stream AND priority = lane.priority AND (failed_at IS NOT NULL) = lane.is_retry
"""
_RANK = "priority, is_retry <> CAST(:retries_first AS boolean), due_at"
_LANES = "json_to_recordset(turns.lanes) AS lane(stream text, priority smallint, is_retry boolean, route int)"

# Hop from one of an account's lanes to the next, and keep those on the routes that are asked for, in order of rank.
_WANTED_LANES = f"""
    WITH RECURSIVE heads AS (
        ({_LANE_HEADS} ORDER BY 1, 2, 3, 4 LIMIT 1)
        UNION ALL
        SELECT next.* FROM heads, LATERAL (
            {_LANE_HEADS} AND (stream, priority, failed_at IS NOT NULL) > (heads.stream, heads.priority, heads.is_retry)
            ORDER BY 1, 2, 3, 4 LIMIT 1
        ) next
    )
    SELECT json_agg(routed ORDER BY {_RANK}) AS lanes FROM (
        SELECT *, CASE WHEN :only_provider <> '' THEN 1 ELSE array_position(
            CAST(:routes AS text[]), array_to_string({route_sql("ring.account_id", "heads.stream")}, ',')
        ) END AS route
        FROM heads OFFSET 0 -- So that each route is looked up once.
    ) routed
    WHERE route IS NOT NULL
"""
_MAX_TURNS = f"least(:max_rows, {MAX_ACCOUNTS_PER_CLAIM})"

_CLAIM = text(f"""
    -- Hop through the index from one account with ready mail to the next, once around at most.
    WITH RECURSIVE ring (turn, account_id, first_account) AS (
        SELECT 0, CAST(:after_account AS int), CAST(NULL AS int)
        WHERE NOT EXISTS (SELECT FROM providers WHERE name = :provider AND paused_at IS NOT NULL)
            -- Another worker may have just been given a Retry-After.
            AND NOT EXISTS (
                SELECT FROM breakers WHERE provider = :provider AND account_id = 0
                    AND CAST(state->>'retry_at' AS float8) > extract(epoch FROM now())
            )
        UNION ALL
        SELECT turn + 1, next.account_id, coalesce(first_account, next.account_id)
        FROM ring, LATERAL (
            (SELECT account_id FROM outbox WHERE {_IN_PARTITION} AND account_id > ring.account_id ORDER BY 1 LIMIT 1)
            UNION ALL
            (SELECT account_id FROM outbox WHERE {_IN_PARTITION} ORDER BY 1 LIMIT 1)
            LIMIT 1
        ) next
        WHERE next.account_id IS DISTINCT FROM first_account
    ), turns AS MATERIALIZED (
        SELECT turn, account_id, lanes,
            -- Given EXISTS, a plan made while the table was small reads all of it for each claim.
            (SELECT true FROM suppressions WHERE account_id = ring.account_id LIMIT 1) AS suppresses
        FROM ring, LATERAL ({_WANTED_LANES}) wanted
        WHERE turn > 0 AND account_id <> ALL(CAST(:skipped_accounts AS int[])) AND lanes IS NOT NULL
            AND (SELECT paused_at IS NULL FROM accounts WHERE id = ring.account_id)
        LIMIT {_MAX_TURNS}
    -- Materialised, or a nested loop could run the limit again and claim more than was asked.
    ), locked AS MATERIALIZED (
        SELECT turn, ready.*, row_number() OVER (PARTITION BY turn ORDER BY {_RANK}) AS place,
            NOT is_retry AND paced_by IS NULL AND account_id <> ALL(CAST(:unstarted_accounts AS int[])) AND (
                :lacks = 0 OR (SELECT needs FROM messages WHERE id = ready.message_id) & :lacks = 0
            ) AS startable
        FROM turns, LATERAL (
            -- A later lane is read, and its rows locked, only if the earlier ones leave room.
            SELECT oldest.*, lane.priority, lane.is_retry, lane.route FROM {_LANES}, LATERAL (
                SELECT message_id, size, due_at, paced_by FROM outbox
                WHERE {_IN_LANE} AND size <= :max_bytes AND {_PIN_MATCHES}
                ORDER BY due_at LIMIT :max_rows FOR UPDATE SKIP LOCKED
            ) oldest
            LIMIT :max_rows / (SELECT count(*) FROM turns)
        ) ready
    ), affordable AS MATERIALIZED (
        SELECT message_id, startable, position FROM (
            SELECT message_id, startable, sum(size) OVER fairly AS bytes, row_number() OVER fairly AS position
            FROM locked WINDOW fairly AS (ORDER BY place, turn ROWS UNBOUNDED PRECEDING)
        ) running
        WHERE bytes <= :max_bytes
    ), o AS (
        UPDATE outbox SET status = 'leased', overtaken = false, claim_token = CAST(:token AS uuid),
            leased_by = CAST(:worker_id AS uuid), claimed_at = now(),
            lease_until = now() + make_interval(secs => :lease_seconds),
            provider = :provider, provider_identity = :identity, dedupe_seconds = :dedupe_seconds,
            started = message_id = ANY(ARRAY(
                SELECT message_id FROM affordable WHERE startable AND position <= :max_started
            ))
        WHERE message_id = ANY(ARRAY(SELECT message_id FROM affordable))
        RETURNING *
    )
    SELECT o.message_id, o.started, o.claimed_at, CAST(c.document AS {UTF8_BYTES}) AS content,
        (SELECT CAST(row_to_json(delivery) AS text) FROM (SELECT {deliveries.COLUMNS}) delivery) AS delivery,
        CASE WHEN o.account_id = ANY(ARRAY(SELECT account_id FROM turns WHERE suppresses)) THEN (
            SELECT json_object_agg(given, cause) FROM unnest(m.addresses) given, LATERAL (
                SELECT cause FROM {suppressions.STOPPING} LIMIT 1
            ) suppression
        ) END AS suppressed,
        (
            SELECT (SELECT count(*) FROM affordable) = :max_rows OR (SELECT count(*) FROM turns) = {_MAX_TURNS} OR (
                SELECT true FROM turns, {_LANES}, LATERAL (
                    SELECT FROM outbox WHERE {_IN_LANE} AND message_id NOT IN (SELECT message_id FROM affordable)
                    ORDER BY due_at LIMIT 1
                ) unclaimed LIMIT 1
            ) IS NOT NULL
        ) AS more,
        coalesce(CAST(
            (SELECT jsonb_object_agg(message_id, route) FROM locked WHERE route > 1)->CAST(o.message_id AS text) AS int
        ), 1) AS route
    FROM o
    {lateral_join("m", "messages", "id = o.message_id")}
    {lateral_join("a", "accounts", "id = o.account_id")}
    {lateral_join("oc", "outcomes", "message_id = o.message_id")}
    {lateral_join("c", "contents", "message_id = o.message_id")}
""")


@transaction(ONE_STATEMENT)
def claim(connection: Connection, request: ClaimRequest) -> ClaimResult:
    """Lease ready rows. Accounts take turns, from after `after_account`. Within one, `Delivery.rank` is the order."""
    provider, partition = request.provider, request.partition
    parameters = request._asdict() | provider._asdict() | {"provider": provider.name}
    parameters |= {"only_provider": partition.provider, "isolated": partition.isolated}
    routes = [partition.route, *request.other_routes]
    parameters["routes"] = [",".join(route) for route in routes]
    rows = connection.execute(_CLAIM, parameters).all()
    if not rows:
        return ClaimResult([])
    started = Lease(request.token, provider.name, rows[0].claimed_at, provider.dedupe_seconds, provider.identity)
    reserved = structs.replace(started, started=False)
    claimed, unreadable = [], []
    for row in rows:
        try:
            delivery = deliveries.decode(row.delivery)
        except msgspec.DecodeError:
            unreadable.append(row.message_id)
            continue
        delivery.lease = started if row.started else reserved
        claimed.append(Claimed(delivery, row.content, row.suppressed or {}, routes[row.route - 1]))
    claimed.sort(key=lambda one: one.delivery.rank())
    return ClaimResult(claimed, rows[0].more, unreadable)
