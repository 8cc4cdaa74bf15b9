"""The queue of webhooks, which are the rows of the table `webhook_events`."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from msgspec import Struct
from sqlalchemy import Connection, text

from outboxd.delivery.webhook_events import Webhook
from outboxd.store.db import SEARCH, lateral_join, rows_as, to_json, transaction
from outboxd.store.queue.deliveries import TRACE_ID

WebhookState = Literal["pending", "delivered", "failed"]


class DueWebhook(NamedTuple):
    id: str
    attempts: int
    payload: str


class WebhookAttempt(Struct, gc=False):
    """One POST of a webhook."""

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
    """Selects the webhooks that meet every condition given."""

    ids: list[str] | None = None
    endpoint_id: int | None = None
    message_id: str | None = None
    state: WebhookState | None = None
    before_id: str | None = None


# The payload is stored as text, so that every attempt sends the same bytes.
_ADD = text(f"""
    INSERT INTO webhook_events (id, endpoint_id, message_id, type, payload)
    SELECT event.id, endpoint.id, CAST(data->>'message_id' AS uuid), event.type, CAST(jsonb_build_object(
        'type', 'email.' || event.type,
        'timestamp', now(),
        'data', event.data || jsonb_build_object(
            'idempotency_key', m.key,
            'metadata', coalesce(m.metadata, '{{}}'), 'trace_id', {TRACE_ID}
        )
    ) AS text)
    FROM json_to_recordset(CAST(:events AS json)) AS event(id uuid, type text, data jsonb, account_id int)
    {lateral_join("m", "messages", "id = CAST(data->>'message_id' AS uuid)")},
    LATERAL (
        SELECT id FROM webhook_endpoints
        WHERE account_id = event.account_id AND state = 'active' AND event.type = ANY(types)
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
    "before_id": "id < CAST(:before_id AS uuid)",
}


def add(connection: Connection, webhooks: Sequence[Webhook]) -> None:
    """Queue each webhook for every active endpoint of its account that wants its type."""
    if webhooks:
        connection.execute(_ADD, {"events": to_json(webhooks)})


def due(connection: Connection, endpoint_id: int, limit: int) -> list[DueWebhook]:
    """Return an endpoint's due webhooks. They need no lease, because only the holder of its job sends them."""
    return rows_as(DueWebhook, connection.execute(_DUE, {"endpoint_id": endpoint_id, "limit": limit}))


def record(
    connection: Connection, endpoint_id: int, attempts: Sequence[WebhookAttempt], give_up_seconds: float
) -> None:
    by_id = {one.id: one for one in attempts}
    parameters = {"ids": list(by_id), "tries": to_json(by_id), "give_up_seconds": give_up_seconds}
    connection.execute(_RECORD, parameters | {"endpoint_id": endpoint_id})


@transaction(SEARCH)
def search(connection: Connection, filters: WebhookFilter, limit: int) -> list[WebhookSummary]:
    """Return the matching webhooks, newest first."""
    statement = f"""
        SELECT id, endpoint_id, message_id, type, state, since, attempts, due_at AS next_attempt_at, last_reply
        FROM webhook_events WHERE {_where(filters)} ORDER BY id DESC LIMIT :limit
    """
    return rows_as(WebhookSummary, connection.execute(text(statement), filters._asdict() | {"limit": limit}))


@transaction(SEARCH)
def replay(connection: Connection, filters: WebhookFilter) -> int:
    """Make webhooks due now, with their old IDs and a new retry budget. Return how many."""
    statement = f"""
        WITH replayed AS (
            UPDATE webhook_events SET state = 'pending', since = now(), due_at = now(), attempts = 0
            WHERE {_where(filters)} AND endpoint_id IN (SELECT id FROM webhook_endpoints WHERE state = 'active')
            RETURNING endpoint_id
        ), woken AS (
            UPDATE jobs SET due_at = now(), failures = 0 WHERE endpoint_id IN (SELECT endpoint_id FROM replayed)
        )
        SELECT count(*) FROM replayed
    """
    replayed: int = connection.execute(text(statement), filters._asdict()).scalar_one()
    return replayed


def _where(filters: WebhookFilter) -> str:
    given = [_CONDITIONS[name] for name, value in filters._asdict().items() if value is not None]
    return " AND ".join(given) or "true"
