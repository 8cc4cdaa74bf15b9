"""Claims outbox rows, and keeps the leases on them."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, text

from outboxd.delivery.attempts import Claimed
from outboxd.delivery.model import Lease
from outboxd.store.db import ONE_STATEMENT, lateral_join, to_array, transaction
from outboxd.store.queue import deliveries, providers


class Partition(NamedTuple):
    """A part of the ready rows that is claimed by itself."""

    pinned_to: str = ""
    isolated: bool = False


class ClaimRequest(NamedTuple):
    token: str
    provider: str
    dedupe_seconds: float | None
    lease_seconds: float
    partition: Partition
    max_rows: int
    max_bytes: int
    after_account: int
    skipped_accounts: list[int]


class ClaimResult(NamedTuple):
    claimed: list[Claimed]
    more: bool = False  # The partition may have more for this worker.
    wait: float = 0  # Seconds until the rate limit lets the first mail go.


MAX_ACCOUNTS_PER_CLAIM = 50

_IN_PARTITION = "status = 'ready' AND pinned_to = :pinned_to AND solo = :isolated"

_CLAIM = text(f"""
    -- Hop through the index from one account with ready mail to the next, once around at most.
    WITH RECURSIVE ring (turn, account_id, first_account) AS (
        SELECT 0, CAST(:after_account AS int), CAST(NULL AS int)
        WHERE NOT (SELECT {providers.PAUSED_OR_THROTTLED} FROM providers WHERE name = :provider)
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
        SELECT turn, account_id, EXISTS (SELECT FROM suppressions WHERE account_id = ring.account_id) AS suppresses
        FROM ring
        WHERE turn > 0 AND account_id <> ALL(CAST(:skipped_accounts AS int[]))
            AND (SELECT paused_at IS NULL FROM accounts WHERE id = ring.account_id)
        LIMIT least(:max_rows, {MAX_ACCOUNTS_PER_CLAIM})
    -- Materialised, or a nested loop could run the limit again and claim more than was asked.
    ), locked AS MATERIALIZED (
        SELECT turn, ready.*, row_number() OVER (PARTITION BY turn ORDER BY priority, due_at) AS place
        FROM turns, LATERAL (
            SELECT message_id, size, recipient_count, priority, due_at FROM outbox
            WHERE {_IN_PARTITION} AND account_id = turns.account_id AND size <= :max_bytes
            ORDER BY priority, due_at
            LIMIT :max_rows / (SELECT count(*) FROM turns)
            FOR UPDATE SKIP LOCKED
        ) ready
    ), affordable AS (
        SELECT message_id FROM (
            SELECT message_id, sum(size) OVER fairly AS bytes,
                sum(recipient_count) OVER fairly - recipient_count AS recipients_before
            FROM locked WINDOW fairly AS (ORDER BY place, turn ROWS UNBOUNDED PRECEDING)
        ) running
        WHERE bytes <= :max_bytes AND recipients_before < :max_recipients
    ), o AS (
        UPDATE outbox SET status = 'leased', overtaken = false, claim_token = CAST(:token AS uuid),
            provider = :provider, dedupe_seconds = :dedupe_seconds,
            claimed_at = now(), lease_until = now() + make_interval(secs => :lease_seconds)
        WHERE message_id = ANY(ARRAY(SELECT message_id FROM affordable))
        RETURNING *
    )
    SELECT
        (SELECT CAST(row_to_json(delivery) AS text) FROM (SELECT {deliveries.COLUMNS}) delivery) AS delivery,
        c.document AS content,
        CASE WHEN o.account_id = ANY(ARRAY(SELECT account_id FROM turns WHERE suppresses)) THEN (
            SELECT json_object_agg(given, cause) FROM unnest(m.addresses) given, LATERAL (
                SELECT cause FROM suppressions WHERE account_id = o.account_id AND address = lower(given) LIMIT 1
            ) suppression
        ) END AS suppressed,
        CASE WHEN EXISTS (SELECT FROM sender_pauses WHERE lifted_at IS NULL) THEN (
            SELECT id FROM sender_pauses
            WHERE account_id = o.account_id AND sender = m.sender AND provider = :provider AND lifted_at IS NULL
        ) END AS sender_pause,
        (
            SELECT (SELECT count(*) FROM affordable) = :max_rows OR (
                SELECT true FROM outbox WHERE {_IN_PARTITION} AND message_id NOT IN (SELECT message_id FROM affordable)
                ORDER BY account_id LIMIT 1
            ) IS NOT NULL
        ) AS more,
        o.claimed_at
    FROM o
    {lateral_join("m", "messages", "id = o.message_id")}
    {lateral_join("a", "accounts", "id = o.account_id")}
    {lateral_join("oc", "outcomes", "message_id = o.message_id")}
    {lateral_join("c", "contents", "message_id = o.message_id")}
""")

# `overtaken` marks a row that someone else modified during its lease.
_HELD = """
    SELECT message_id, claim_token, overtaken FROM outbox
    WHERE message_id = ANY(CAST(:ids AS uuid[])) AND claim_token = ANY(CAST(:tokens AS uuid[]))
    ORDER BY message_id FOR UPDATE
"""

_LOCK_HELD = text(f"SELECT message_id, claim_token FROM ({_HELD}) held WHERE NOT overtaken")

_RENEW = text(f"""
    UPDATE outbox SET lease_until = now() + make_interval(secs => :lease_seconds)
    WHERE message_id = ANY(ARRAY(SELECT message_id FROM ({_HELD}) held))
    RETURNING message_id, claim_token, overtaken
""")

_LEASED_UNDER = text("SELECT message_id FROM outbox WHERE status = 'leased' AND claim_token = CAST(:token AS uuid)")


@transaction(ONE_STATEMENT)
def claim(connection: Connection, request: ClaimRequest, max_recipients: int = 2**31 - 1) -> ClaimResult:
    """Lease ready rows. Accounts take turns, from after `after_account`. Within one: by priority, then oldest first."""
    parameters = request._asdict() | request.partition._asdict() | {"max_recipients": max_recipients}
    rows = connection.execute(_CLAIM, parameters).all()
    if not rows:
        return ClaimResult([])
    lease = Lease(request.token, request.provider, rows[0].claimed_at, request.dedupe_seconds)
    claimed = [Claimed(deliveries.decode(r.delivery), r.content, r.suppressed or {}, r.sender_pause) for r in rows]
    for one in claimed:
        one.delivery.lease = lease
    claimed.sort(key=lambda one: (one.delivery.priority, one.delivery.due_at))
    return ClaimResult(claimed, rows[0].more)


def lock_unchanged(connection: Connection, claims: Sequence[tuple[str, str]]) -> set[tuple[str, str]]:
    """Lock these (message ID, token) pairs, and return those that are still held and that nobody else has changed."""
    return {(row.message_id, row.claim_token) for row in connection.execute(_LOCK_HELD, _keys(claims)).all()}


def renew(connection: Connection, claims: Sequence[tuple[str, str]], lease_seconds: float) -> set[tuple[str, str]]:
    """Extend the leases that are still held, and return those whose mail may still be sent."""
    rows = connection.execute(_RENEW, _keys(claims) | {"lease_seconds": lease_seconds})
    return {(row.message_id, row.claim_token) for row in rows if not row.overtaken}


def leased_under(connection: Connection, token: str) -> Sequence[str]:
    return connection.scalars(_LEASED_UNDER, {"token": token}).all()


def _keys(claims: Sequence[tuple[str, str]]) -> dict[str, object]:
    return {"ids": to_array([one for one, _ in claims]), "tokens": to_array({token for _, token in claims})}
