"""Lets on-call page through one endpoint's webhooks, and send some again."""

from uuid import UUID

from msgspec import Struct
from sqlalchemy import Connection

from outboxd.errors import WrongState, require_text
from outboxd.services import named_endpoints, webhooks
from outboxd.store.db import SEARCH, transaction
from outboxd.store.webhooks import webhook_queue
from outboxd.store.webhooks.webhook_queue import WebhookFilter, WebhookState, WebhookSummary


class DeliveryQuery(Struct, forbid_unknown_fields=True):
    state: WebhookState | None = None
    message: UUID | None = None


class DeliveryPage(Struct):
    deliveries: list[WebhookSummary]
    next_cursor: str | None


class WebhookReplay(Struct, forbid_unknown_fields=True):
    """Selects the deliveries to send again. With no `ids`, the default `state` is failed."""

    ids: list[UUID] | None = None
    state: WebhookState | None = None
    reason: str = ""


@transaction(SEARCH)
def page(
    connection: Connection, account: str, name: str, query: DeliveryQuery, limit: int, cursor: UUID | None
) -> DeliveryPage:
    """Return a page of deliveries, newest first."""
    endpoint = named_endpoints.get(connection, account, name)
    filters = WebhookFilter(None, endpoint.id, _as_text(query.message), query.state, _as_text(cursor))
    found = webhook_queue.search(connection, filters, limit + 1)
    return DeliveryPage(found[:limit], found[limit - 1].id if len(found) > limit else None)


@transaction(SEARCH)
def replay(connection: Connection, actor: str, account: str, name: str, wanted: WebhookReplay) -> int:
    """Make the deliveries due again under their old IDs, and return how many."""
    endpoint = named_endpoints.get(connection, account, name)
    if not endpoint.enabled:
        raise WrongState("This endpoint is disabled. Enable it first.")
    ids = None if wanted.ids is None else [str(one) for one in wanted.ids]
    filters = WebhookFilter(ids, endpoint.id, None, wanted.state or ("failed" if ids is None else None))
    reason = require_text("reason", wanted.reason) if wanted.reason.strip() else None
    return webhooks.replay(connection, actor, filters, reason)


def _as_text(given: UUID | None) -> str | None:
    return str(given) if given else None
