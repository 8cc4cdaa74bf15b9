"""The queue of events for webhook endpoints, and what became of each."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, text

from outboxd.delivery import webhook_events
from outboxd.delivery.model import Delivery, Recipient, State
from outboxd.intake.idempotency import new_id
from outboxd.store.db.sql import to_json

WebhookState = Literal["pending", "delivered", "failed"]


class DueWebhook(NamedTuple):
    id: str
    attempts: int
    payload: str


class WebhookAttempt(Struct, gc=False):
    """One POST of an event."""

    id: str
    reply: str
    retry_in: float | None = None  # None if the endpoint took it.


class WebhookSummary(Struct):
    id: str
    endpoint_id: int
    message_id: str
    type: str
    state: WebhookState
    since: datetime
    attempts: int
    next_attempt_at: datetime | None
    last_reply: str | None


class WebhookFilter(NamedTuple):
    """Events that meet every condition given."""

    ids: list[str] | None = None
    endpoint_id: int | None = None
    message_id: str | None = None
    state: WebhookState | None = None


_decode_recipients = msgspec.json.Decoder(list[Recipient]).decode

_STORED = text("""
    SELECT message_id, state, CAST(recipients AS text) FROM outcomes WHERE message_id = ANY(CAST(:ids AS uuid[]))
""")

# The payload is stored as text, so that every attempt sends the same bytes.
_ADD = text("""
    INSERT INTO webhook_events (id, endpoint_id, message_id, type, payload)
    SELECT event.id, endpoint.id, m.id, event.type, CAST(jsonb_build_object(
        'type', 'email.' || event.type,
        'timestamp', now(),
        'data', event.data || jsonb_build_object('idempotency_key', m.key, 'metadata', coalesce(m.metadata, '{}'))
    ) AS text)
    FROM json_to_recordset(CAST(:events AS json)) AS event(id uuid, type text, data jsonb),
    LATERAL (SELECT id, account_id, key, metadata FROM messages WHERE id = CAST(data->>'message_id' AS uuid) LIMIT 1) m,
    LATERAL (
        SELECT id FROM webhook_endpoints
        WHERE account_id = m.account_id AND state = 'active' AND event.type = ANY(types)
    ) endpoint
""")

_DUE = text("""
    SELECT id, attempts, payload FROM webhook_events
    WHERE endpoint_id = :endpoint_id AND due_at <= now() ORDER BY due_at LIMIT :limit
""")

_RECORD = text("""
    UPDATE webhook_events event SET (attempts, last_reply, state, since, due_at) = (
        SELECT event.attempts + 1, reply, next_state,
            CASE WHEN next_state = 'pending' THEN event.since ELSE now() END,
            CASE WHEN next_state = 'pending' THEN now() + make_interval(secs => retry_in) END
        FROM jsonb_to_record(CAST(:tries AS jsonb)->CAST(event.id AS text)) AS try(reply text, retry_in float8),
        LATERAL (
            SELECT CASE
                WHEN retry_in IS NULL THEN 'delivered'
                WHEN event.state <> 'pending' THEN event.state
                WHEN event.since <= now() - make_interval(secs => :give_up_seconds) THEN 'failed'
                ELSE 'pending'
            END
        ) verdict(next_state)
    )
    -- The cast keeps the planner from reading the endpoint's whole backlog in place of these few keys.
    WHERE id = ANY(CAST(:ids AS uuid[])) AND CAST(endpoint_id AS text) = CAST(:endpoint_id AS text)
""")

_CONDITIONS = {
    "ids": "id = ANY(CAST(:ids AS uuid[]))",
    "endpoint_id": "endpoint_id = :endpoint_id",
    "message_id": "message_id = CAST(:message_id AS uuid)",
    "state": "state = :state",
}


def announce(connection: Connection, deliveries: Sequence[Delivery]) -> None:
    """Queues an event for each way in which these locked deliveries differ from what is stored."""
    if not deliveries:
        return
    rows = connection.execute(_STORED, {"ids": [delivery.message_id for delivery in deliveries]})
    stored = {message_id: (State(state), _decode_recipients(recipients)) for message_id, state, recipients in rows}
    events = [
        {"id": new_id(), "type": event_type, "data": data}
        for delivery in deliveries
        for event_type, data in webhook_events.events_of(delivery, *stored.get(delivery.message_id, (State.QUEUED, [])))
    ]
    if events:
        connection.execute(_ADD, {"events": to_json(events)})


def due(connection: Connection, endpoint_id: int, limit: int) -> list[DueWebhook]:
    """They need no lease of their own: only the holder of the endpoint's job sends them."""
    return [DueWebhook(*row) for row in connection.execute(_DUE, {"endpoint_id": endpoint_id, "limit": limit})]


def record(connection: Connection, endpoint_id: int, tries: Sequence[WebhookAttempt], give_up_seconds: float) -> None:
    by_id = {one.id: one for one in tries}
    parameters = {"ids": list(by_id), "tries": to_json(by_id), "give_up_seconds": give_up_seconds}
    connection.execute(_RECORD, parameters | {"endpoint_id": endpoint_id})


def search(connection: Connection, selection: WebhookFilter, limit: int) -> list[WebhookSummary]:
    """Newest first. Run it in the SEARCHING mode."""
    statement = f"""
        SELECT id, endpoint_id, message_id, type, state, since, attempts, due_at, last_reply FROM webhook_events
        WHERE {_where(selection)} ORDER BY id DESC LIMIT :limit
    """
    return [WebhookSummary(*row) for row in connection.execute(text(statement), selection._asdict() | {"limit": limit})]


def replay(connection: Connection, selection: WebhookFilter) -> int:
    """Makes events due now, with their old IDs and a new retry budget. Run it in the SEARCHING mode."""
    statement = f"""
        WITH replayed AS (
            UPDATE webhook_events SET state = 'pending', since = now(), due_at = now(), attempts = 0
            WHERE {_where(selection)} AND endpoint_id IN (SELECT id FROM webhook_endpoints WHERE state = 'active')
            RETURNING endpoint_id
        ), woken AS (
            UPDATE jobs SET due_at = now(), failures = 0 WHERE endpoint_id IN (SELECT endpoint_id FROM replayed)
        )
        SELECT count(*) FROM replayed
    """
    replayed: int = connection.execute(text(statement), selection._asdict()).scalar_one()
    return replayed


def _where(selection: WebhookFilter) -> str:
    given = [_CONDITIONS[name] for name, value in selection._asdict().items() if value is not None]
    return " AND ".join(given) or "true"
