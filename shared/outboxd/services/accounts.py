"""Creates and changes accounts."""

import re
from collections.abc import Callable
from typing import Annotated, Any, TypedDict, cast

from msgspec import Meta, Struct, structs
from sqlalchemy import Connection

from outboxd.auth.names import parse_name
from outboxd.config.providers import PROVIDER_NAME
from outboxd.delivery.model import IfUnsure
from outboxd.errors import WrongState, checked_field, invalid
from outboxd.mail.addresses import format_mailbox, parse_address, parse_domain, parse_mailbox
from outboxd.mail.request_fields import MAX_RECIPIENTS
from outboxd.services.saved import Saved
from outboxd.store import audit
from outboxd.store.identity import accounts
from outboxd.store.identity.accounts import Account


class AccountSettings(TypedDict, total=False):
    sender: str
    notify: list[str]
    allowed_senders: list[str]
    cors_origins: list[str]
    if_unsure: IfUnsure | None
    daily_quota: int | None
    route: list[str]


class AccountDefinition(Struct, forbid_unknown_fields=True):
    """All of an account's settings. One that is left out takes its default."""

    sender: Annotated[str, Meta(examples=["Shop <mail@shop.example>"])]
    notify: list[str] = []
    allowed_senders: list[str] = []
    cors_origins: list[str] = []
    if_unsure: IfUnsure | None = None
    daily_quota: Annotated[int, Meta(ge=1, le=2**31 - 1)] | None = None
    route: list[str] = []


def put(connection: Connection, actor: str, name: str, definition: AccountDefinition) -> Saved[Account]:
    """Create an account, or make it match the definition. If it matches already, nothing is written."""
    name = checked_field("name", parse_name, name)
    values = _normalize(cast(AccountSettings, structs.asdict(definition)))
    if accounts.insert(connection, name, values["sender"]):
        return Saved(_write(connection, actor, "account.create", name, values), created=True)
    account = accounts.lock(connection, name)
    if changes := {field: value for field, value in values.items() if value != getattr(account, field)}:
        account = _write(connection, actor, "account.update", name, changes)
    return Saved(account, created=False)


def create(connection: Connection, actor: str, name: str, settings: AccountSettings) -> Account:
    name, values = checked_field("name", parse_name, name), _normalize(settings)
    if not accounts.insert(connection, name, values["sender"]):
        raise WrongState(f"An account named {name} exists. Change it with `outboxd accounts update`.")
    return _write(connection, actor, "account.create", name, values)


def update(connection: Connection, actor: str, name: str, settings: AccountSettings) -> Account:
    """Replace the settings that are given, and leave the others."""
    return _write(connection, actor, "account.update", name, _normalize(settings))


def _write(connection: Connection, actor: str, action: str, name: str, values: dict[str, Any]) -> Account:
    audit.record(connection, actor, action, detail={"account": name} | values)
    return accounts.update(connection, name, values)


def normalize_mailbox(given: str) -> str:
    return format_mailbox(parse_mailbox(given))


def parse_allowed_sender(given: str) -> str:
    domain = given.strip().removeprefix("*").removeprefix("@")
    return parse_address(given).lower() if "@" in domain else parse_domain(domain)


def parse_origin(given: str) -> str:
    """Return a site's origin as a browser sends it."""
    origin = given.strip().lower().removesuffix("/")
    if not re.fullmatch(r"https?://([a-z0-9.-]+|\[[0-9a-f:]+\])(:\d+)?", origin):
        raise ValueError("must be a scheme and a host with no path, such as https://app.example.com")
    return origin.removesuffix(":443" if origin.startswith("https") else ":80")


def parse_provider_name(given: str) -> str:
    if not re.fullmatch(PROVIDER_NAME, name := given.strip().lower()):
        raise ValueError("must be one provider's name, as in [providers.NAME]")
    return name


LIST_PARSERS: dict[str, Callable[[str], str]] = {
    "notify": normalize_mailbox,
    "allowed_senders": parse_allowed_sender,
    "cors_origins": parse_origin,
    "route": parse_provider_name,
}


def _normalize(settings: AccountSettings) -> dict[str, Any]:
    values: dict[str, Any] = dict(settings)
    if "sender" in values:
        values["sender"] = checked_field("sender", normalize_mailbox, values["sender"])
    for field in LIST_PARSERS.keys() & values.keys():
        values[field] = [checked_field(field, LIST_PARSERS[field], one) for one in values[field]]
    if len(values.get("notify", ())) > MAX_RECIPIENTS:
        raise invalid("notify", f"a message may have at most {MAX_RECIPIENTS} recipients")
    return values
