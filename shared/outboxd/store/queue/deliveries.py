"""Loads, locks and writes deliveries."""

from collections.abc import Sequence

import msgspec
from sqlalchemy import Connection, text

from outboxd.delivery.model import IN_OUTBOX, Delivery, StoredOutcome
from outboxd.store.db import lateral_join, literals, to_json
from outboxd.store.reports.message_filter import STORED_STATE

# The fragments below expect these aliases: messages m, accounts a, outbox o, outcomes oc.
RECIPIENTS = """coalesce(oc.recipients, (
    SELECT jsonb_agg(jsonb_build_object('address', address, 'state', 'pending')) FROM unnest(m.addresses) address
))"""

COLUMNS = f"""
    m.id AS message_id, m.notification_id, m.account_id, m.sender, m.size, m.expires_at, m.sensitive,
    coalesce(o.priority, m.priority) AS priority,
    coalesce(m.if_unsure, a.if_unsure) AS if_unsure,
    m.erased_at IS NOT NULL AS erased,
    EXISTS (SELECT FROM webhook_endpoints WHERE account_id = m.account_id AND state = 'active') AS has_webhooks,
    {STORED_STATE} AS state,
    {RECIPIENTS} AS recipients,
    oc.cause, oc.cause_code, oc.provider, oc.cancelled_by, coalesce(oc.first_claims, '{{}}') AS first_claims,
    o.due_at, o.deferrals, o.first_deferred_at, o.unknowns, o.lapses AS expired_leases, o.solo AS isolated,
    o.pinned_to, o.pinned_until, o.parked_by
"""

LEASE = """CASE WHEN o.claim_token IS NOT NULL THEN jsonb_build_object(
    'token', o.claim_token, 'provider', o.provider, 'dedupe_seconds', o.dedupe_seconds, 'claimed_at', o.claimed_at
) END"""

decode = msgspec.json.Decoder(Delivery).decode
_decode_outcome = msgspec.json.Decoder(StoredOutcome).decode

_LOAD = text(f"""
    SELECT CAST(json_strip_nulls(row_to_json(delivery)) AS text)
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

_OUTCOMES = text("""
    SELECT message_id, CAST(json_build_object('state', state, 'recipients', recipients) AS text) AS outcome
    FROM outcomes WHERE message_id = ANY(CAST(:ids AS uuid[]))
""")

_OUTCOME = ("state", "cause", "cause_code", "provider", "cancelled_by", "recipients", "first_claims")
_SAVE = text(f"""
    WITH changed AS (
        SELECT *, state IN ({literals(IN_OUTBOX)}) AS in_outbox
        FROM json_to_recordset(CAST(:deliveries AS json)) AS d(
            message_id uuid, state text, cause text, cause_code text, provider text, cancelled_by text,
            recipients jsonb, first_claims jsonb
        )
    ), finished AS (
        DELETE FROM outbox WHERE message_id = ANY(ARRAY(SELECT message_id FROM changed WHERE NOT in_outbox))
    )
    INSERT INTO outcomes (message_id, changed_at, {", ".join(_OUTCOME)})
    SELECT message_id, now(), {", ".join(_OUTCOME)} FROM changed
    ON CONFLICT (message_id) DO UPDATE SET changed_at = now(), {", ".join(f"{c} = excluded.{c}" for c in _OUTCOME)}
""")

_REQUEUE = text("""
    INSERT INTO outbox (
        message_id, account_id, size, priority, recipient_count, due_at, status, review_at,
        deferrals, first_deferred_at, unknowns, lapses, solo, pinned_to, pinned_until, parked_by
    )
    SELECT message_id, account_id, size, priority, json_array_length(recipients), due_at,
        CASE WHEN parked THEN 'parked' WHEN due_at > now() THEN 'waiting' ELSE 'ready' END,
        least(expires_at, pinned_until),
        coalesce(deferrals, 0), first_deferred_at, coalesce(unknowns, 0), coalesce(expired_leases, 0),
        coalesce(isolated, false), coalesce(pinned_to, ''), pinned_until, parked_by
    FROM json_to_recordset(CAST(:deliveries AS json)) AS d(
        message_id uuid, account_id int, size int, priority smallint, recipients json, due_at timestamptz,
        expires_at timestamptz, deferrals int, first_deferred_at timestamptz, unknowns int, expired_leases int,
        isolated boolean, pinned_to text, pinned_until timestamptz, parked_by int, parked boolean
    )
    ON CONFLICT (message_id) DO UPDATE SET (
        priority, due_at, status, review_at, deferrals, first_deferred_at, unknowns, lapses, solo,
        pinned_to, pinned_until, parked_by
    ) = (
        excluded.priority, excluded.due_at, excluded.status, excluded.review_at, excluded.deferrals,
        excluded.first_deferred_at, excluded.unknowns, excluded.lapses, excluded.solo,
        excluded.pinned_to, excluded.pinned_until, excluded.parked_by
    ), claim_token = NULL, provider = NULL, dedupe_seconds = NULL, claimed_at = NULL, lease_until = NULL
""")

_MARK_MODIFIED = text("UPDATE outbox SET overtaken = true WHERE message_id = ANY(CAST(:ids AS uuid[]))")

_ERASE = text("""
    WITH contents_gone AS (DELETE FROM contents WHERE message_id = ANY(CAST(:ids AS uuid[])))
    UPDATE messages SET erased_at = now() WHERE id = ANY(CAST(:ids AS uuid[])) AND erased_at IS NULL
""")


def load(connection: Connection, message_ids: Sequence[str]) -> list[Delivery]:
    """Read deliveries without locking them. To change one, use `lock`."""
    return [decode(document) for document in connection.scalars(_LOAD, {"ids": message_ids}).all()]


def lock(connection: Connection, message_ids: Sequence[str]) -> list[Delivery]:
    """Lock deliveries and return them. Rows are locked in ID order, so that writers cannot deadlock.

    The message's lock orders these writers among themselves, even when there is no outbox row. The outbox row's lock
    orders them with workers. Each is a new statement, so it sees what the last holder committed.
    """
    lock_messages(connection, message_ids)
    connection.execute(_LOCK_OUTBOX, {"ids": message_ids})
    return load(connection, message_ids)


def lock_messages(connection: Connection, message_ids: Sequence[str]) -> None:
    if message_ids:
        connection.execute(_LOCK_MESSAGES, {"ids": message_ids})


def update(connection: Connection, deliveries: Sequence[Delivery]) -> None:
    """Write locked deliveries. Use `save_deliveries`, which calls this. One that is still leased keeps its lease."""
    if not deliveries:
        return
    connection.execute(_SAVE, {"deliveries": to_json(deliveries)})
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
