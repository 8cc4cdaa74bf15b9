"""Finds messages and reports their present state."""

from datetime import datetime
from typing import Literal

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, text

from outboxd.delivery.model import Priority, RecipientResult, RecipientState, State
from outboxd.delivery.results import Result
from outboxd.errors import NotFound
from outboxd.mail.content import Content
from outboxd.store.db.sql import to_json
from outboxd.store.queue import deliveries

MAX_ATTEMPTS_SHOWN = 100


class Selection(Struct, frozen=True, omit_defaults=True):
    """Messages that meet every condition given."""

    ids: list[str] | None = None
    scope_id: int | None = None
    account: str | None = None
    states: list[State] | None = None
    recipient: str | None = None
    provider: str | None = None
    cause: str | None = None  # A part of it.
    exact_cause: str | None = None
    run: int | None = None  # The replay that last touched it.
    metadata: dict[str, str] | None = None
    since: datetime | None = None  # Of acceptance.
    until: datetime | None = None
    before_id: str | None = None  # The cursor: lists run newest first.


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


# The fragments below expect these aliases.
TABLES = "messages m LEFT JOIN outbox o ON o.message_id = m.id LEFT JOIN outcomes oc ON oc.message_id = m.id"
STATE = "CASE WHEN o.status = 'leased' THEN 'sending' ELSE coalesce(oc.state, 'queued') END"

_CONDITIONS = {
    "ids": "m.id = ANY(CAST(:ids AS uuid[]))",
    "scope_id": "m.scope_id = :scope_id",
    "account": "m.account_id = (SELECT id FROM accounts WHERE name = :account)",
    # ILIKE reads an underscore as any character. It is only the quick sieve before the exact test.
    "recipient": ":recipient ILIKE ANY(m.addresses)"
    " AND EXISTS (SELECT FROM unnest(m.addresses) address WHERE lower(address) = lower(:recipient))",
    "provider": "coalesce(o.provider, oc.provider) = :provider",
    "cause": "oc.state <> 'sent' AND position(lower(:cause) IN lower(oc.cause)) > 0",
    "exact_cause": "oc.state <> 'sent' AND oc.cause = :exact_cause",
    "run": "m.id IN (SELECT message_id FROM replayed WHERE run_id = :run)",
    "metadata": "m.metadata @> CAST(:metadata AS jsonb)",
    "since": "m.accepted_at >= :since",
    "until": "m.accepted_at < :until",
    "before_id": "m.id < CAST(:before_id AS uuid)",
}

_PRIORITY_NAMES = ", ".join(f"'{priority.name.lower()}'" for priority in Priority)

_SUMMARY = f"""
    m.id, m.notification_id, m.key AS idempotency_key, (SELECT name FROM accounts WHERE id = m.account_id) AS account,
    {STATE} AS state, oc.cause, coalesce(o.provider, oc.provider) AS provider, m.sender AS "from",
    (
        SELECT json_agg(json_build_object(
            'address', r->'address', 'state', r->'state', 'cause', r->'cause', 'in_doubt', r->'doubts' IS NOT NULL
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
        ) AS attempts
        FROM {TABLES} WHERE m.id = CAST(:id AS uuid) AND m.scope_id = coalesce(:scope_id, m.scope_id)
    ) message
""")

_CONTENT = text("""
    SELECT document FROM contents JOIN messages m ON m.id = message_id WHERE id = CAST(:id AS uuid) AND NOT sensitive
""")


def view(connection: Connection, message_id: str, scope_id: int | None = None) -> MessageView:
    """With a scope, another scope's message is as absent as one that never was."""
    document = connection.scalar(_VIEW, {"id": message_id, "scope_id": scope_id})
    if document is None:
        raise NotFound("No such message.")
    return msgspec.json.decode(document, type=MessageView)


def content(connection: Connection, message_id: str) -> Content | None:
    """Never that of sensitive mail."""
    document = connection.scalar(_CONTENT, {"id": message_id})
    return msgspec.json.decode(document, type=Content) if document else None


def search(connection: Connection, selection: Selection, limit: int) -> list[MessageSummary]:
    """Newest first. Run it in the SEARCHING mode."""
    condition, parameters = where(selection)
    statement = f"""
        SELECT CAST(coalesce(json_agg(message ORDER BY id DESC), '[]') AS text) FROM (
            SELECT {_SUMMARY} FROM {TABLES}
            WHERE m.id = ANY(ARRAY(SELECT m.id FROM {TABLES} WHERE {condition} ORDER BY m.id DESC LIMIT :limit))
        ) message
    """
    document = connection.execute(text(statement), parameters | {"limit": limit}).scalar_one()
    return msgspec.json.decode(document, type=list[MessageSummary])


def where(selection: Selection) -> tuple[str, dict[str, object]]:
    """The selection as a condition on TABLES, and its parameters."""
    given = {name: value for name, value in msgspec.structs.asdict(selection).items() if value is not None}
    conditions = [condition for name, condition in _CONDITIONS.items() if name in given]
    if selection.states:
        conditions.append(_in_states(selection.states))
    return " AND ".join(conditions) or "true", given | {"metadata": to_json(selection.metadata)}


def _in_states(states: list[State]) -> str:
    """Names the table that holds such rows, so that the search starts from it and not from all messages."""
    names = ", ".join(f"'{State(state)}'" for state in states)
    unfinished = {State.QUEUED, State.RETRYING, State.SENDING}
    if unfinished.issuperset(states):
        return f"o.message_id IS NOT NULL AND {STATE} IN ({names})"
    if unfinished.isdisjoint(states):
        return f"oc.state IN ({names})"
    return f"{STATE} IN ({names})"
