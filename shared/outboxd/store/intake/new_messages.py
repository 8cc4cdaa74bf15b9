"""The one statement that writes new messages: for each, its receipt, message, content, outbox row and audit entry."""

from collections.abc import Callable, Mapping

from msgspec import Struct
from sqlalchemy import Connection, text

from outboxd.errors import OutboxdError
from outboxd.intake.model import NewMessage, Receipt, Submission, admit
from outboxd.store.db.sql import to_json
from outboxd.store.identity import credentials
from outboxd.store.intake import receipts


class _KeyOnly(Struct):
    """A refused submission's key is locked too: while another attempt holds it, even a refusal could be wrong."""

    credential_version: str
    scope_id: int
    key: str


_WRITE = text(f"""
    WITH callers AS MATERIALIZED ({credentials.LOCKED_PRINCIPALS}
    ), candidates AS MATERIALIZED (
        SELECT *, CASE WHEN credential_version IN (SELECT credential_version FROM callers WHERE valid)
            THEN {receipts.TRY_LOCK_KEY} END AS locked
        FROM ROWS FROM (
            json_to_recordset(CAST(:candidates AS json)) AS (
                credential_version text, scope_id bigint, key text, fingerprint text, id uuid, notification_id uuid,
                account_id int, actor text, request_id text,
                size int, content_at int, priority smallint, sensitive boolean, sender text,
                addresses text[], if_unsure text, send_at timestamptz, expires_at timestamptz, metadata jsonb
            )
        ) WITH ORDINALITY c
    ), reserved AS (
        INSERT INTO receipts (scope_id, key, message_id, fingerprint, accepted_at, expires_at)
        SELECT scope_id, key, id, decode(fingerprint, 'hex'), now(), now() + make_interval(secs => :receipt_seconds)
        FROM candidates WHERE locked AND id IS NOT NULL
        ON CONFLICT DO NOTHING
        RETURNING message_id
    ), marked AS MATERIALIZED (
        SELECT *, coalesce(id IN (SELECT message_id FROM reserved), false) AS is_new FROM candidates
    ), message AS (
        INSERT INTO messages (
            id, notification_id, scope_id, account_id, key, accepted_at, send_at, expires_at,
            size, priority, sensitive, if_unsure, sender, addresses, metadata
        )
        SELECT id, notification_id, scope_id, account_id, key, now(), send_at, expires_at,
            size, priority, sensitive, if_unsure, sender, addresses, metadata
        FROM marked WHERE is_new
    ), content AS (
        -- The contents arrive joined in one binary value, which spares escaping them and parsing them back.
        INSERT INTO contents (message_id, document)
        SELECT id, convert_from(substring(:contents FROM content_at FOR size), 'UTF8') FROM marked WHERE is_new
    ), queued AS (
        INSERT INTO outbox (message_id, account_id, size, priority, recipient_count, due_at, status, review_at)
        SELECT id, account_id, size, priority, cardinality(addresses), greatest(send_at, now()),
            CASE WHEN send_at > now() THEN 'waiting' ELSE 'ready' END, expires_at
        FROM marked WHERE is_new
    ), audited AS (
        INSERT INTO audit (message_id, actor, action, detail)
        SELECT id, actor, 'accept', jsonb_build_object('request_id', request_id) FROM marked WHERE is_new
    )
    SELECT now(),
        ARRAY(SELECT ordinality - 1 FROM marked WHERE NOT is_new AND id IS NOT NULL OR locked IS NOT TRUE)
""")


def write(
    connection: Connection,
    submissions: Mapping[int, Submission],
    receipt_seconds: float,
    meter: Callable[[int], None] = lambda index: None,
) -> dict[int, Receipt | OutboxdError]:
    """By place: a receipt for each message written, and a refusal that stands unless its key has a receipt.

    Left out are those whose key is used or contested, and those whose caller is no longer as it was read.
    `meter` may refuse a submission that is otherwise fit.
    """
    candidates: dict[int, NewMessage | _KeyOnly] = {}
    refusals: dict[int, OutboxdError] = {}
    keys, contents, content_at = set(), [], 1
    for index, submission in submissions.items():
        principal = submission.principal
        # A repeat is answered from the first one's receipt, and must use no quota. The key's lock is re-entrant.
        if (principal.scope_id, submission.key) in keys:
            continue
        keys.add((principal.scope_id, submission.key))
        try:
            message, content = admit(submission)
            meter(index)
        except OutboxdError as refusal:
            refusals[index], candidates[index] = (
                refusal,
                _KeyOnly(principal.credential_version, principal.scope_id, submission.key),
            )
            continue
        candidates[index], message.content_at = message, content_at
        contents.append(content)
        content_at += len(content)
    if not candidates:
        return {}

    batch = {
        "hashes": list({submission.principal.secret_hash for submission in submissions.values()}),
        "candidates": to_json(list(candidates.values())),
        "contents": b"".join(contents),
        "receipt_seconds": receipt_seconds,
    }
    accepted_at, undecided_rows = connection.execute(_WRITE, batch).one()
    undecided = set(undecided_rows)
    return {
        index: Receipt.of(one.id, one.notification_id, accepted_at) if isinstance(one, NewMessage) else refusals[index]
        for row, (index, one) in enumerate(candidates.items())
        if row not in undecided
    }
