"""Manages accounts' webhook endpoints, and replays their webhooks."""

from collections.abc import Collection, Iterable
from typing import Literal
from urllib.parse import urlsplit

from msgspec import Struct
from sqlalchemy import Connection

from outboxd.auth import signatures
from outboxd.config.urls import parse_url
from outboxd.delivery.webhook_events import WebhookType
from outboxd.errors import checked_field
from outboxd.store import audit
from outboxd.store.db import SEARCH, transaction
from outboxd.store.identity import accounts
from outboxd.store.webhooks import webhook_endpoints, webhook_queue
from outboxd.store.webhooks.webhook_queue import WebhookFilter

_CHANGES = {
    "enable": webhook_endpoints.enable,
    "disable": webhook_endpoints.disable,
    "remove": webhook_endpoints.remove,
}


class EndpointSecret(Struct):
    id: int
    secret: str


def parse_types(given: Iterable[str]) -> list[WebhookType]:
    """Read types as people write them: in any case, with or without `email.`, and perhaps separated by commas."""
    names = [name.lower().removeprefix("email.") for listed in given for name in listed.replace(",", " ").split()]
    if not set(names) <= set(WebhookType):
        raise ValueError(f"choose among {', '.join(WebhookType)}")
    return [WebhookType(name) for name in dict.fromkeys(names)]


def add(connection: Connection, actor: str, account: str, url: str, types: Collection[WebhookType]) -> EndpointSecret:
    """Register an endpoint for these types of webhook, or for all if none is given."""
    url, secret = checked_field("url", parse_url, url), signatures.new_secret()
    names = [one.value for one in WebhookType if one in types or not types]
    endpoint_id = webhook_endpoints.insert(connection, accounts.get_by_name(connection, account).id, url, names, secret)
    detail = {"endpoint_id": endpoint_id, "account": account, "host": urlsplit(url).hostname, "types": names}
    audit.record(connection, actor, "webhook.add", detail=detail)
    return EndpointSecret(endpoint_id, secret)


def rotate(
    connection: Connection, actor: str, endpoint_id: int, overlap_seconds: float, secret: str | None = None
) -> EndpointSecret:
    """Make or take a new signing secret. The old one signs as well for `overlap_seconds`."""
    secret = secret or signatures.new_secret()
    webhook_endpoints.rotate(connection, endpoint_id, secret, overlap_seconds)
    audit.record(connection, actor, "webhook.rotate", detail={"endpoint_id": endpoint_id})
    return EndpointSecret(endpoint_id, secret)


def change(
    connection: Connection,
    actor: str,
    endpoint_id: int,
    verb: Literal["enable", "disable", "remove"],
    reason: str | None = None,
) -> None:
    _CHANGES[verb](connection, endpoint_id)
    audit.record(connection, actor, f"webhook.{verb}", reason, {"endpoint_id": endpoint_id})


@transaction(SEARCH)
def replay(connection: Connection, actor: str, filters: WebhookFilter, reason: str | None) -> int:
    """Send webhooks again under their old IDs, and return how many."""
    if count := webhook_queue.replay(connection, filters):
        detail = {name: value for name, value in filters._asdict().items() if value is not None}
        audit.record(connection, actor, "webhook.replay", reason, detail | {"count": count})
    return count
