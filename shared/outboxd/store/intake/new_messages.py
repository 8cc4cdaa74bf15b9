"""The one statement that writes new messages: for each, its receipt, message, content, outbox row and audit entry."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, text

from outboxd.intake.model import NewMessage, ScopedKey, StoredReceipt
from outboxd.intake.quotas import Quota
from outboxd.store.db import to_bytes_array, to_json
from outboxd.store.identity import credentials
from outboxd.store.intake import quota_counters, receipts

_IS_AUTHORIZED = "credential_version IN (SELECT credential_version FROM principals WHERE valid)"
_MAY_BE_REPLAYS = f"(SELECT scope_id, key FROM marked WHERE NOT is_new AND {_IS_AUTHORIZED}) wanted"

_INSERT = text(f"""
    WITH principals AS MATERIALIZED (SELECT credential_version, valid FROM ({credentials.LOCKED_PRINCIPALS}) locked
    ), with_room AS MATERIALIZED ({quota_counters.LOCK_WITH_ROOM}
    ), candidates AS MATERIALIZED (
        SELECT *, CASE WHEN {_IS_AUTHORIZED} AND (counters IS NULL OR (SELECT names FROM with_room) ?& counters)
            THEN {receipts.TRY_LOCK_KEY} END AS locked
        FROM json_to_recordset(CAST(:candidates AS json)) AS c(
            credential_version text, scope_id bigint, key text, fingerprint text, id uuid, notification_id uuid,
            account_id int, actor text, request_id text,
            size int, content_at int, priority smallint, sensitive boolean, sender text,
            addresses text[], if_unsure text, send_at timestamptz, expires_at timestamptz, metadata jsonb,
            message_id_header text, needs smallint, stream text, counters text[], traceparent text
        )
    ), reserved AS (
        INSERT INTO receipts (scope_id, key, message_id, fingerprint, accepted_at, expires_at)
        SELECT scope_id, key, id, decode(fingerprint, 'hex'), now(), now() + make_interval(secs => :receipt_seconds)
        FROM candidates c WHERE locked AND NOT {receipts.KEY_WAS_ERASED}
        ON CONFLICT DO NOTHING
        RETURNING message_id
    ), marked AS MATERIALIZED (
        SELECT *, id IN (SELECT message_id FROM reserved) AS is_new FROM candidates
    ), message AS (
        INSERT INTO messages (
            id, notification_id, scope_id, account_id, key, accepted_at, send_at, expires_at,
            size, priority, sensitive, if_unsure, sender, addresses, metadata, needs, stream, traceparent
        )
        SELECT id, notification_id, scope_id, account_id, key, now(), send_at, expires_at,
            size, priority, sensitive, if_unsure, sender, addresses, metadata, coalesce(needs, 0), stream, traceparent
        FROM marked WHERE is_new
    ), content AS (
        -- The contents arrive joined in one binary value, which spares escaping them and parsing them back.
        INSERT INTO contents (message_id, document)
        SELECT id, convert_from(substring(:contents FROM content_at FOR size), 'UTF8') FROM marked WHERE is_new
    ), header AS (
        INSERT INTO message_id_headers (message_id, header)
        SELECT id, btrim(message_id_header, '<>') FROM marked WHERE is_new AND message_id_header IS NOT NULL
    ), queued AS (
        INSERT INTO outbox (message_id, account_id, size, priority, recipient_count, due_at, status, review_at, stream)
        SELECT id, account_id, size, priority, cardinality(addresses), greatest(send_at, now()),
            CASE WHEN send_at > now() THEN 'waiting' ELSE 'ready' END, expires_at, coalesce(stream, '')
        FROM marked WHERE is_new
    ), audited AS (
        INSERT INTO audit (message_id, actor, action, detail)
        SELECT id, actor, 'accept', jsonb_build_object('request_id', request_id) FROM marked WHERE is_new
    ), charges AS MATERIALIZED (
        SELECT unnest(counters) AS name, count(*) FROM marked WHERE is_new AND counters IS NOT NULL GROUP BY 1
    ), charged AS ({quota_counters.CHARGE})
    SELECT now(), (SELECT string_agg(CAST(id AS text), ' ') FROM marked WHERE NOT is_new),
        {receipts.as_json(_MAY_BE_REPLAYS)}
""")


class Inserted(NamedTuple):
    accepted_at: datetime
    skipped: set[str]  # Message IDs.
    receipts: dict[ScopedKey, StoredReceipt]  # The earlier receipts of those skipped, where this statement saw one.


def insert(
    connection: Connection,
    messages: Collection[tuple[NewMessage, bytes]],
    secret_hashes: Collection[bytes],
    quotas: Mapping[Quota, int],
    receipt_seconds: float,
) -> Inserted:
    """Insert messages with their contents, and charge their quotas. `quotas` says how many count against each.

    A message is skipped if its key has a receipt or is locked, if its credential or account has changed, or if one of
    its quotas may not have room for the whole batch.
    """
    content_at = 1
    for message, content in messages:
        message.content_at = content_at
        content_at += len(content)
    batch = {
        "hashes": to_bytes_array(secret_hashes),
        "candidates": to_json([message for message, _ in messages]),
        "contents": b"".join([content for _, content in messages]),
        "most_used": quota_counters.most_used(quotas),
        "receipt_seconds": receipt_seconds,
    }
    accepted_at, skipped, stored = connection.execute(_INSERT, batch).one()
    return Inserted(accepted_at, set((skipped or "").split()), receipts.from_json(stored))
