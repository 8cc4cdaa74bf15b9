"""Loads, locks and writes deliveries."""

from collections.abc import Sequence

import msgspec
from sqlalchemy import Connection, text

from outboxd.delivery.attempts import AttemptRecord
from outboxd.delivery.model import IN_OUTBOX, Delivery, StoredOutcome
from outboxd.delivery.results import CauseCode
from outboxd.runtime.logs import log
from outboxd.store import counts
from outboxd.store.db import lateral_join, literals, to_json
from outboxd.store.queue import attempts
from outboxd.store.reports.message_filter import STORED_STATE

# The fragments below expect these aliases: messages m, accounts a, outbox o, outcomes oc.
RECIPIENTS = """coalesce(oc.recipients, (
    SELECT jsonb_agg(jsonb_build_object('address', address, 'state', 'pending')) FROM unnest(m.addresses) address
))"""

# As the index messages_of_trace has it.
TRACE_ID = "substr(m.traceparent, 4, 32)"

COLUMNS = f"""
    m.id AS message_id, m.notification_id, m.account_id, m.sender, m.size, m.expires_at, m.sensitive, m.needs,
    m.stream, coalesce(o.priority, m.priority) AS priority,
    coalesce(m.if_unsure, a.if_unsure) AS if_unsure,
    m.erased_at IS NOT NULL AS erased, {TRACE_ID} AS trace_id,
    EXISTS (SELECT FROM webhook_endpoints WHERE account_id = m.account_id AND state = 'active') AS has_webhooks,
    {STORED_STATE} AS state,
    {RECIPIENTS} AS recipients,
    oc.cause, oc.cause_code, oc.provider, oc.cancelled_by, coalesce(oc.first_claims, '{{}}') AS first_claims,
    o.due_at, o.deferrals, o.first_deferred_at, o.unknowns, o.lapses AS expired_leases, o.solo AS isolated,
    o.pinned_to, o.pinned_until, o.pinned_identity, o.via, o.failed_at, o.failing_since, o.strikes, o.parked_by
"""

LEASE = """CASE WHEN o.claim_token IS NOT NULL THEN jsonb_build_object(
    'token', o.claim_token, 'provider', o.provider, 'dedupe_seconds', o.dedupe_seconds, 'claimed_at', o.claimed_at,
    'identity', o.provider_identity, 'started', o.started
) END"""

decode = msgspec.json.Decoder(Delivery).decode
_decode_outcome = msgspec.json.Decoder(StoredOutcome).decode

_LOAD = text(f"""
    SELECT message_id, CAST(json_strip_nulls(row_to_json(delivery)) AS text) AS delivery
    FROM (
        SELECT {COLUMNS}, o.status = 'parked' AS parked, {LEASE} AS lease
        FROM messages m
        {lateral_join("a", "accounts", "id = m.account_id")}
        {lateral_join("o", "outbox", "message_id = m.id")}
        {lateral_join("oc", "outcomes", "message_id = m.id")}
        WHERE m.id = ANY(CAST(:ids AS uuid[]))
        ORDER BY m.id
    ) delivery
""")

_LOCK_MESSAGES = text("""
    SELECT count(*) FROM (SELECT FROM messages WHERE id = ANY(CAST(:ids AS uuid[])) ORDER BY id FOR NO KEY UPDATE) m
""")

_LOCK_OUTBOX = text("""
    SELECT count(*) FROM (
        SELECT FROM outbox WHERE message_id = ANY(CAST(:ids AS uuid[])) ORDER BY message_id FOR UPDATE
    ) o
""")

_STARTED = text(
    "SELECT message_id FROM outbox WHERE message_id = ANY(CAST(:ids AS uuid[])) AND started AND lease_until > now()"
)

_OUTCOMES = text("""
    SELECT message_id, CAST(json_build_object('state', state, 'recipients', recipients) AS text) AS outcome
    FROM outcomes WHERE message_id = ANY(CAST(:ids AS uuid[]))
""")

_OUTCOME = ("state", "cause", "cause_code", "provider", "cancelled_by", "recipients", "first_claims")
_FINISHED = "IN ('sent', 'partial', 'failed', 'expired')"
_SAVE_WITH = f"""
    WITH changed AS (
        SELECT *, state IN ({literals(IN_OUTBOX)}) AS in_outbox
        FROM json_to_recordset(CAST(:deliveries AS json)) AS d(
            message_id uuid, state text, cause text, cause_code text, provider text, cancelled_by text,
            recipients jsonb, first_claims jsonb, account_id int, stream text, expires_at text
        )
    ), finished AS (
        DELETE FROM outbox WHERE message_id = ANY(ARRAY(SELECT message_id FROM changed WHERE NOT in_outbox))
    ), counted AS ({counts.RECORD_CHANGES}){{more}}
    INSERT INTO outcomes (message_id, changed_at, account_id, can_expire, finished_at, {", ".join(_OUTCOME)})
    SELECT message_id, now(), account_id, expires_at IS NOT NULL, CASE WHEN state {_FINISHED} THEN now() END,
        {", ".join(_OUTCOME)}
    FROM changed
    ON CONFLICT (message_id) DO UPDATE SET changed_at = now(), {", ".join(f"{c} = excluded.{c}" for c in _OUTCOME)},
        account_id = excluded.account_id, can_expire = excluded.can_expire, finished_at = CASE
            WHEN outcomes.state {_FINISHED} AND excluded.state {_FINISHED} THEN outcomes.finished_at
            ELSE excluded.finished_at
        END
"""
_SAVE = text(_SAVE_WITH.format(more=""))
# Only a worker's role may insert attempts, even none.
_SAVE_AND_RECORD = text(_SAVE_WITH.format(more=f", recorded AS ({attempts.RECORD})"))

# Each column of the outbox that a delivery decides, and its value. Fields at their defaults are left out of the JSON.
_QUEUED = {
    "priority": "priority",
    "due_at": "due_at",
    "status": "CASE WHEN parked THEN 'parked' WHEN due_at > now() THEN 'waiting' ELSE 'ready' END",
    "review_at": "least(expires_at, pinned_until, give_up_at)",
    "lapses": "coalesce(expired_leases, 0)",
    "solo": "coalesce(isolated, false)",
    **{name: f"coalesce({name}, 0)" for name in ("deferrals", "unknowns", "strikes")},
    **{name: f"coalesce({name}, '')" for name in ("stream", "pinned_to", "via")},
    **{name: name for name in ("first_deferred_at", "failed_at", "failing_since")},
    **{name: name for name in ("pinned_until", "pinned_identity", "parked_by")},
}

_REQUEUE = text(f"""
    INSERT INTO outbox (message_id, account_id, size, recipient_count, {", ".join(_QUEUED)})
    SELECT message_id, account_id, size, json_array_length(recipients), {", ".join(_QUEUED.values())}
    FROM json_to_recordset(CAST(:deliveries AS json)) AS d(
        message_id uuid, account_id int, size int, priority smallint, recipients json, due_at timestamptz,
        expires_at timestamptz, give_up_at timestamptz, first_deferred_at timestamptz, failed_at timestamptz,
        failing_since timestamptz, deferrals int, unknowns int, strikes int, expired_leases int, isolated boolean,
        pinned_to text, pinned_until timestamptz, pinned_identity text, via text, parked_by int, parked boolean,
        stream text
    )
    ON CONFLICT (message_id) DO UPDATE SET {", ".join(f"{column} = excluded.{column}" for column in _QUEUED)},
        claim_token = NULL, leased_by = NULL, provider = NULL, provider_identity = NULL, dedupe_seconds = NULL,
        claimed_at = NULL, lease_until = NULL
""")

_HOLD_UNREADABLE = text(f"""
    WITH gone AS (DELETE FROM outbox WHERE message_id = ANY(CAST(:ids AS uuid[])) RETURNING message_id)
    INSERT INTO outcomes (message_id, changed_at, state, cause, cause_code, recipients)
    SELECT gone.message_id, now(), 'held', 'its stored state cannot be read', '{CauseCode.UNREADABLE}',
        coalesce({RECIPIENTS}, '[]')
    FROM gone
    {lateral_join("m", "messages", "id = gone.message_id")}
    {lateral_join("oc", "outcomes", "message_id = gone.message_id")}
    ON CONFLICT (message_id) DO UPDATE
    SET (changed_at, state, cause, cause_code) = (now(), excluded.state, excluded.cause, excluded.cause_code)
""")

_MARK_MODIFIED = text("UPDATE outbox SET overtaken = true WHERE message_id = ANY(CAST(:ids AS uuid[]))")

_ERASE = text("""
    WITH contents_gone AS (DELETE FROM contents WHERE message_id = ANY(CAST(:ids AS uuid[])))
    UPDATE messages SET erased_at = now() WHERE id = ANY(CAST(:ids AS uuid[])) AND erased_at IS NULL
""")


def load(connection: Connection, message_ids: Sequence[str]) -> list[Delivery]:
    """Read deliveries without locking them. To change one, use `lock`."""
    return [decode(row.delivery) for row in connection.execute(_LOAD, {"ids": message_ids}).all()]


def lock(connection: Connection, message_ids: Sequence[str]) -> list[Delivery]:
    """Lock deliveries and return them. Rows are locked in ID order, so that writers cannot deadlock.

    The message's lock orders these writers among themselves, even when there is no outbox row. The outbox row's lock
    orders them with workers. Each is a new statement, so it sees what the last holder committed.
    """
    _lock(connection, message_ids)
    return load(connection, message_ids)


def lock_readable(connection: Connection, message_ids: Sequence[str]) -> list[Delivery]:
    """Like `lock`, for a worker. A row that cannot be decoded is held for a person, so that it stops no other."""
    _lock(connection, message_ids)
    found, unreadable = [], []
    for row in connection.execute(_LOAD, {"ids": message_ids}).all():
        try:
            found.append(decode(row.delivery))
        except msgspec.DecodeError:
            log.error("row.unreadable", message_id=row.message_id)
            unreadable.append(row.message_id)
    if unreadable:
        connection.execute(_HOLD_UNREADABLE, {"ids": unreadable})
    return found


def lock_and_find_started(connection: Connection, message_ids: Sequence[str]) -> set[str]:
    """Lock deliveries without decoding them, and return those that a live worker may be sending now."""
    _lock(connection, message_ids)
    return set(connection.scalars(_STARTED, {"ids": message_ids}))


def _lock(connection: Connection, message_ids: Sequence[str]) -> None:
    lock_messages(connection, message_ids)
    connection.execute(_LOCK_OUTBOX, {"ids": message_ids})


def lock_messages(connection: Connection, message_ids: Sequence[str]) -> None:
    if message_ids:
        connection.execute(_LOCK_MESSAGES, {"ids": message_ids})


def update(connection: Connection, deliveries: Sequence[Delivery], ended: Sequence[AttemptRecord]) -> None:
    """Write locked deliveries. Use `save_deliveries`, which calls this. One that is still leased keeps its lease."""
    if not deliveries:
        return
    connection.execute(
        _SAVE_AND_RECORD if ended else _SAVE, {"deliveries": to_json(deliveries), "attempts": to_json(ended)}
    )
    queued = [delivery for delivery in deliveries if delivery.state in IN_OUTBOX]
    if unleased := [delivery for delivery in queued if not delivery.lease]:
        connection.execute(_REQUEUE, {"deliveries": to_json(unleased)})
    if leased := [delivery.message_id for delivery in queued if delivery.lease]:
        connection.execute(_MARK_MODIFIED, {"ids": leased})


def stored_outcomes(connection: Connection, message_ids: Sequence[str]) -> dict[str, StoredOutcome]:
    return {row.message_id: _decode_outcome(row.outcome) for row in connection.execute(_OUTCOMES, {"ids": message_ids})}


def erase(connection: Connection, message_ids: Sequence[str]) -> None:
    """Remove subject, body and attachments. The messages must be locked, and out of the outbox."""
    if message_ids:
        connection.execute(_ERASE, {"ids": message_ids})
