"""Webhook endpoints as the admin API and the console manage them: by name, and with only public addresses."""

import contextlib
import socket
from collections.abc import Sequence
from urllib.parse import urlsplit

from msgspec import Struct, structs
from sqlalchemy import Connection
from yarl import URL

from outboxd.auth import signatures
from outboxd.auth.names import parse_name
from outboxd.config.urls import parse_url
from outboxd.delivery.webhook_events import WebhookType
from outboxd.errors import NotFound, WrongState, checked_field, invalid
from outboxd.net import public_addresses
from outboxd.net.public_addresses import Network, NotPublic
from outboxd.services import webhooks
from outboxd.services.saved import Saved
from outboxd.store import audit
from outboxd.store.db import Database
from outboxd.store.identity import accounts
from outboxd.store.identity.accounts import Account
from outboxd.store.identity.operators import Operator
from outboxd.store.webhooks import webhook_endpoints
from outboxd.store.webhooks.webhook_endpoints import Endpoint

OVERLAP_SECONDS = 24 * 3600
MAX_SECRET_LENGTH = 200


class EndpointDefinition(Struct, forbid_unknown_fields=True):
    """With no `types` it gets all. A new `secret` replaces the present one, which also signs for a day."""

    url: str
    types: list[str] = []
    enabled: bool = True
    secret: str | None = None


class SavedEndpoint(Endpoint):
    secret: str


def put(
    database: Database, actor: str, account: str, name: str, given: EndpointDefinition, allowed: Sequence[Network]
) -> Saved[SavedEndpoint]:
    """Create an endpoint, or make it match the definition. The host is looked up outside the transaction."""
    name, definition = checked_field("name", parse_name, name), _checked(given)
    existing = database.run(webhook_endpoints.find, account, name)
    if not existing or existing.url != definition.url:
        _require_public(definition.url, allowed)
    return database.run(_save, actor, account, name, definition)


def rotate(connection: Connection, actor: str, account: str, name: str, secret: str) -> None:
    """Make this the endpoint's signing secret, unless it is so already."""
    accounts.lock(connection, account)
    _set_secret(connection, actor, get(connection, account, name), secret)


def get(connection: Connection, account: str, name: str) -> Endpoint:
    if endpoint := webhook_endpoints.find(connection, account, name):
        return endpoint
    raise NotFound(f"{account} has no webhook endpoint named {name}.")


def require_free(connection: Connection, account: str, name: str, secret: str) -> None:
    """Raise WrongState if the name is taken, unless by the endpoint that was made with this secret."""
    endpoint = webhook_endpoints.find(connection, account, checked_field("name", parse_name, name))
    if endpoint and webhook_endpoints.current_secret(connection, endpoint.id) != secret:
        raise WrongState(f"An endpoint named {name} exists. Change it on its own page.")


def delete(connection: Connection, actor: str, account: str, name: str) -> None:
    """Remove the endpoint with this name or ID, if there is one."""
    accounts.lock(connection, account)
    if endpoint := webhook_endpoints.find(connection, account, name):
        webhooks.change(connection, actor, endpoint.id, "remove")


def as_seen_by(operator: Operator, endpoint: Endpoint) -> Endpoint:
    """Hide the URL's path and query from all but admins, because they may hold a secret."""
    if operator.may_provision:
        return endpoint
    parts = urlsplit(endpoint.url)
    return structs.replace(endpoint, url=f"{parts.scheme}://{parts.netloc}")


def _checked(given: EndpointDefinition) -> EndpointDefinition:
    if given.secret is not None and not (len(given.secret) <= MAX_SECRET_LENGTH and signatures.is_secret(given.secret)):
        raise invalid("secret", "must be whsec_ and then 24 to 64 random bytes in base64")
    try:
        types = [one.value for one in webhooks.parse_types(given.types) or WebhookType]
    except ValueError as error:
        raise invalid("types", str(error)) from None
    return structs.replace(given, url=checked_field("url", parse_url, given.url), types=types)


def _require_public(url: str, allowed: Sequence[Network]) -> None:
    try:
        # A name may get its address later. Each connection is checked anyway.
        with contextlib.suppress(socket.gaierror):
            public_addresses.resolve(URL(url).raw_host or "", allowed)  # The host as aiohttp will read it.
    except NotPublic as error:
        raise invalid("url", str(error)) from None
    except ValueError:
        raise invalid("url", "has no valid host") from None


def _save(
    connection: Connection, actor: str, account: str, name: str, wanted: EndpointDefinition
) -> Saved[SavedEndpoint]:
    owner = accounts.lock(connection, account)
    if existing := webhook_endpoints.find(connection, account, name):
        _update(connection, actor, existing, wanted)
    else:
        _insert(connection, actor, owner, name, wanted)
    endpoint = get(connection, account, name)
    secret = webhook_endpoints.current_secret(connection, endpoint.id)
    return Saved(SavedEndpoint(**structs.asdict(endpoint), secret=secret), created=not existing)


def _insert(connection: Connection, actor: str, account: Account, name: str, wanted: EndpointDefinition) -> None:
    if name.isdigit():
        raise invalid("name", "must not be a number, which is read as an endpoint's ID")
    secret = wanted.secret or signatures.new_secret()
    endpoint_id = webhook_endpoints.insert(
        connection, account.id, wanted.url, wanted.types, secret, name, public_only=True
    )
    if not wanted.enabled:
        webhook_endpoints.disable(connection, endpoint_id)
    detail = {"endpoint_id": endpoint_id, "account": account.name, "name": name}
    audit.record(connection, actor, "webhook.add", detail=detail | _audited(wanted))


def _update(connection: Connection, actor: str, endpoint: Endpoint, wanted: EndpointDefinition) -> None:
    if wanted.url != endpoint.url:
        webhook_endpoints.set_public_url(connection, endpoint.id, wanted.url)
    if (wanted.url, set(wanted.types)) != (endpoint.url, set(endpoint.types)):
        webhook_endpoints.set_types(connection, endpoint.id, wanted.types)
        audit.record(connection, actor, "webhook.update", detail={"endpoint_id": endpoint.id} | _audited(wanted))
    if wanted.enabled != endpoint.enabled:
        webhooks.change(connection, actor, endpoint.id, "enable" if wanted.enabled else "disable")
    if wanted.secret:
        _set_secret(connection, actor, endpoint, wanted.secret)


def _set_secret(connection: Connection, actor: str, endpoint: Endpoint, secret: str) -> None:
    if secret != webhook_endpoints.current_secret(connection, endpoint.id):
        webhooks.rotate(connection, actor, endpoint.id, OVERLAP_SECONDS, secret)


def _audited(wanted: EndpointDefinition) -> dict[str, object]:
    return {"host": urlsplit(wanted.url).hostname, "types": wanted.types}
