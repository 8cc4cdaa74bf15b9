"""Finds messages and reports their present state."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, text

from outboxd.delivery.attempts import RecipientResult
from outboxd.delivery.client_text import UNAVAILABLE
from outboxd.delivery.model import Priority, RecipientState, State
from outboxd.delivery.results import CauseCode, Result
from outboxd.errors import NotFound
from outboxd.mail.content import Content
from outboxd.store.db import SEARCH, transaction
from outboxd.store.queue import deliveries
from outboxd.store.reports.message_filter import PUBLIC_STATE, TABLES, MessageFilter, where

MAX_ATTEMPTS_SHOWN = 100


class RecipientView(Struct):
    address: str
    state: RecipientState
    cause: str | None
    in_doubt: bool  # An attempt's outcome is unknown, so there may be one more copy than the state says.


class AttemptView(Struct):
    result: Result
    provider: str
    reply: str
    provider_message_id: str | None
    claimed_at: datetime
    finished_at: datetime
    duration_ms: int | None
    recipients: list[RecipientResult]


class MessageSummary(Struct):
    id: str
    notification_id: str
    idempotency_key: str
    account: str
    stream: str | None
    state: State
    cause: str | None
    provider: str | None
    sender: str = msgspec.field(name="from")
    recipients: list[RecipientView]
    priority: Literal["high", "normal", "low"]
    metadata: dict[str, str]
    sensitive: bool
    accepted_at: datetime
    send_at: datetime | None
    expires_at: datetime | None
    next_attempt_at: datetime | None
    erased_at: datetime | None


class MessageView(MessageSummary):
    attempts: list[AttemptView]
    message_id_header: str | None  # Only if the caller chose it.
    trace_id: str | None
    traceparent: str | None


class MessagePage(Struct):
    messages: list[MessageSummary]
    next_cursor: str | None


_PRIORITY_NAMES = ", ".join(f"'{priority.name.lower()}'" for priority in Priority)


def _cause(cause: str, code: str) -> str:
    """Return SQL for a cause. One about the connection is hidden within a scope, which is how API clients read."""
    hidden = f"CAST(:scope_id AS bigint) IS NOT NULL AND {code} = '{CauseCode.UNAVAILABLE}'"
    return f"CASE WHEN {hidden} THEN '{UNAVAILABLE}' ELSE {cause} END"


_SUMMARY = f"""
    m.id, m.notification_id, m.key AS idempotency_key, (SELECT name FROM accounts WHERE id = m.account_id) AS account,
    {PUBLIC_STATE} AS state, {_cause("oc.cause", "oc.cause_code")} AS cause,
    coalesce(o.provider, oc.provider) AS provider, m.sender AS "from", m.stream,
    (
        SELECT json_agg(json_build_object(
            'address', r->'address', 'state', r->'state', 'cause', {_cause("r->>'cause'", "r->>'cause_code'")},
            'in_doubt', r->'doubts' IS NOT NULL
        ))
        FROM jsonb_array_elements({deliveries.RECIPIENTS}) r
    ) AS recipients,
    (ARRAY[{_PRIORITY_NAMES}])[m.priority + 1] AS priority, coalesce(m.metadata, '{{}}') AS metadata, m.sensitive,
    m.accepted_at, m.send_at, m.expires_at, m.erased_at,
    CASE WHEN o.status IN ('waiting', 'ready') THEN o.due_at END AS next_attempt_at
"""

_VIEW = text(f"""
    SELECT CAST(row_to_json(message) AS text) FROM (
        SELECT {_SUMMARY}, (
            SELECT coalesce(json_agg(latest ORDER BY finished_at, claimed_at), '[]') FROM (
                SELECT * FROM attempts WHERE message_id = m.id ORDER BY finished_at DESC LIMIT {MAX_ATTEMPTS_SHOWN}
            ) latest
        ) AS attempts,
        (SELECT '<' || header || '>' FROM message_id_headers WHERE message_id = m.id) AS message_id_header,
        {deliveries.TRACE_ID} AS trace_id, m.traceparent
        FROM {TABLES} WHERE m.id = CAST(:id AS uuid) AND m.scope_id = coalesce(:scope_id, m.scope_id)
    ) message
""")

_CONTENT = text("""
    SELECT document FROM contents JOIN messages m ON m.id = message_id WHERE id = CAST(:id AS uuid) AND NOT sensitive
""")


def view(connection: Connection, message_id: str, scope_id: int | None = None) -> MessageView:
    """Return a message with its attempts. With a scope, a message of another scope is not found."""
    document = connection.scalar(_VIEW, {"id": message_id, "scope_id": scope_id})
    if document is None:
        raise NotFound("No such message.")
    return msgspec.json.decode(document, type=MessageView)


def content(connection: Connection, message_id: str) -> Content | None:
    """Return the content, or None if it is erased or sensitive."""
    document = connection.scalar(_CONTENT, {"id": message_id})
    return msgspec.json.decode(document, type=Content) if document else None


@transaction(SEARCH)
def search(
    connection: Connection,
    filters: MessageFilter,
    limit: int,
    cursor: str | None = None,
    scope_id: int | None = None,
    only_accounts: Sequence[str] | None = None,
) -> MessagePage:
    """Return a page of matching messages, newest first. `cursor` is the `next_cursor` of the page before."""
    condition, parameters = where(filters, only_accounts=only_accounts)
    condition += " AND m.id < CAST(:cursor AS uuid)" * bool(cursor) + " AND m.scope_id = :scope_id" * bool(scope_id)
    statement = f"""
        SELECT CAST(coalesce(json_agg(message ORDER BY id DESC), '[]') AS text) FROM (
            SELECT {_SUMMARY} FROM {TABLES}
            WHERE m.id = ANY(ARRAY(SELECT m.id FROM {TABLES} WHERE {condition} ORDER BY m.id DESC LIMIT :limit + 1))
        ) message
    """
    parameters |= {"limit": limit, "cursor": cursor, "scope_id": scope_id}
    found = msgspec.json.decode(connection.execute(text(statement), parameters).scalar_one(), type=list[MessageSummary])
    return MessagePage(found[:limit], found[limit - 1].id if len(found) > limit else None)


@transaction(SEARCH)
def count(connection: Connection, filters: MessageFilter, only_accounts: Sequence[str] | None = None) -> int:
    condition, parameters = where(filters, only_accounts=only_accounts)
    total: int = connection.execute(text(f"SELECT count(*) FROM {TABLES} WHERE {condition}"), parameters).scalar_one()
    return total


def is_in_scope(connection: Connection, message_id: str, scope_id: int) -> bool:
    statement = text("SELECT scope_id = :scope_id FROM messages WHERE id = CAST(:id AS uuid)")
    return bool(connection.scalar(statement, {"id": message_id, "scope_id": scope_id}))
