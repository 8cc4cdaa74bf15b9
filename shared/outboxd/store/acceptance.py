"""Accepts a batch of submissions: receipt, message, outbox row and audit entry, in the caller's one transaction."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct
from sqlalchemy import Connection, text

from outboxd.callers import Caller
from outboxd.errors import IdempotencyInProgress, OutboxdError
from outboxd.store import credentials, meters, receipts
from outboxd.store.codec import to_json
from outboxd.submission import NewMessage, Receipt, Submission, admit

Answer = Receipt | OutboxdError


class Terms(NamedTuple):
    receipt_seconds: float
    token_messages_per_minute: int


class _KeyOnly(Struct):
    """A refused submission's key is locked too, to learn whether another attempt holds it."""

    scope_id: int
    key: str


_WRITE = text(f"""
    WITH candidates AS MATERIALIZED (
        SELECT *, {receipts.TRY_LOCK_KEY} AS locked
        FROM ROWS FROM (
            json_to_recordset(CAST(:candidates AS json)) AS (
                scope_id bigint, key text, fingerprint text, id uuid, notification_id uuid, account_id int, actor text,
                request_id text, size int, content_at int, priority smallint, sensitive boolean, sender text,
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
    SELECT ordinality - 1, locked FROM marked WHERE NOT is_new
""")


def accept(connection: Connection, submissions: Sequence[Submission], terms: Terms) -> list[Answer]:
    """An answer for each submission, true once the transaction commits. It never waits for another's key."""
    answers: list[Answer] = [_in_progress()] * len(submissions)
    callers, now = credentials.lock(connection, {submission.secret_hash for submission in submissions})
    if now is None:
        return answers
    authorized = {}
    for place, submission in enumerate(submissions):
        if caller := callers.get(submission.secret_hash):
            try:
                authorized[place] = submission, credentials.require_valid(caller)
            except OutboxdError as refusal:
                answers[place] = refusal

    for place, answer in _write_new(connection, authorized, terms, now).items():
        answers[place] = answer

    # A new statement, for a new snapshot: the receipt that stopped an insert may be newer than that insert's.
    undecided = {place: pair for place, pair in authorized.items() if not isinstance(answers[place], Receipt)}
    stored = receipts.find(connection, {(caller.scope_id, submission.key) for submission, caller in undecided.values()})
    for place, (submission, caller) in undecided.items():
        if receipt := stored.get((caller.scope_id, submission.key)):
            try:
                answers[place] = receipt.replay(caller, submission.key, submission.fingerprint)
            except OutboxdError as refusal:
                answers[place] = refusal
    return answers


def _write_new(
    connection: Connection, authorized: dict[int, tuple[Submission, Caller]], terms: Terms, now: datetime
) -> dict[int, Answer]:
    """Answers for the messages written, and for the submissions that are refused unless their key has a receipt."""
    limits = {
        place: found
        for place, (_, caller) in authorized.items()
        if (found := meters.limits_of(caller, terms.token_messages_per_minute))
    }
    allowance = meters.Allowance(connection, (limit for found in limits.values() for limit in found))
    # Advisory locks are re-entrant, so a key may stand in the statement only once. Replays must use up no quota.
    taken = set(receipts.find(connection, {(authorized[at][1].scope_id, authorized[at][0].key) for at in limits}))

    answers: dict[int, Answer] = {}
    candidates: dict[int, NewMessage | _KeyOnly] = {}
    contents, content_at = [], 1
    for place, (submission, caller) in authorized.items():
        if (caller.scope_id, submission.key) in taken:
            continue
        taken.add((caller.scope_id, submission.key))
        try:
            message, content = admit(submission, caller, now)
            if place in limits:
                allowance.take(limits[place])
        except OutboxdError as refusal:
            answers[place], candidates[place] = refusal, _KeyOnly(caller.scope_id, submission.key)
            continue
        answers[place], candidates[place] = Receipt.of(message.id, message.notification_id, now), message
        message.content_at = content_at
        contents.append(content)
        content_at += len(content)
    if not candidates:
        return answers

    batch = {
        "candidates": to_json(list(candidates.values())),
        "contents": b"".join(contents),
        "receipt_seconds": terms.receipt_seconds,
    }
    places = list(candidates)
    for row, locked in connection.execute(_WRITE, batch).all():
        # While another attempt holds the key, even a refusal could be wrong: that attempt may commit.
        if not locked or isinstance(answers[places[row]], Receipt):
            del answers[places[row]]

    charged = (limit.meter for at, found in limits.items() if isinstance(answers.get(at), Receipt) for limit in found)
    for meter, count in Counter(charged).items():
        meters.charge(connection, meter, count)
    return answers


def _in_progress() -> IdempotencyInProgress:
    return IdempotencyInProgress("Another attempt with this key is still running. Send this one again.", retry_after=1)
