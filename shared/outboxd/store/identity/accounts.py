"""Accounts: who may send, as whom, and how much."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from msgspec import Struct
from sqlalchemy import Connection, text

from outboxd.delivery.model import IfUnsure
from outboxd.errors import NotFound, WrongState
from outboxd.store.db import row_as, rows_as


class Account(Struct):
    id: int
    name: str
    sender: str
    allowed_senders: list[str]
    notify: list[str]
    cors_origins: list[str]
    if_unsure: IfUnsure | None
    daily_quota: int | None
    route: list[str]  # The providers that may send its mail, in order. Empty for the default.
    paused_at: datetime | None
    pause_reason: str | None
    created_at: datetime


_SELECT = f"SELECT {', '.join(Account.__struct_fields__)} FROM accounts"
_SETTABLE = ("sender", "allowed_senders", "notify", "cors_origins", "if_unsure", "daily_quota", "route")


def insert(connection: Connection, name: str, sender: str) -> bool:
    """Add an account. Return False if the name is taken."""
    statement = text("INSERT INTO accounts (name, sender) VALUES (:name, :sender) ON CONFLICT DO NOTHING")
    return bool(connection.execute(statement, {"name": name, "sender": sender}).rowcount)


def update(connection: Connection, name: str, settings: Mapping[str, object]) -> Account:
    """Change the settings that are given, and return the account."""
    if assignments := ", ".join(f"{column} = :{column}" for column in _SETTABLE if column in settings):
        connection.execute(text(f"UPDATE accounts SET {assignments} WHERE name = :name"), {**settings, "name": name})
    return get_by_name(connection, name)


def get_by_name(connection: Connection, name: str) -> Account:
    if account := row_as(Account, connection.execute(text(f"{_SELECT} WHERE name = :name"), {"name": name})):
        return account
    raise not_found(name)


def lock(connection: Connection, name: str, even_if_closed: bool = False) -> Account:
    """Return an account, and make other changes to it or to what it owns wait. Posts do not wait."""
    statement = text("SELECT deleted_at FROM accounts WHERE name = :name FOR NO KEY UPDATE")
    if connection.scalar(statement, {"name": name}) and not even_if_closed:
        raise WrongState(f"The account {name} is being deleted. If that has stopped, delete it again.")
    return get_by_name(connection, name)


def not_found(name: str) -> NotFound:
    return NotFound(f"No account is named {name}. See `outboxd accounts list`.")


def namespace_of(connection: Connection, account_id: int) -> str | None:
    """Return the account's random value. It is the key to its unsubscribe links, so it must never be shown."""
    statement = text("SELECT namespace FROM accounts WHERE id = :id AND deleted_at IS NULL")
    found: str | None = connection.scalar(statement, {"id": account_id})
    return found


def list_all(connection: Connection, only: Sequence[str] | None = None) -> list[Account]:
    statement = text(f"{_SELECT} WHERE coalesce(name = ANY(CAST(:only AS text[])), true) ORDER BY name")
    return rows_as(Account, connection.execute(statement, {"only": only}))


def cors_origins(connection: Connection) -> frozenset[str]:
    """Return the origins of all accounts together, because a preflight request carries no credential."""
    return frozenset(connection.scalars(text("SELECT DISTINCT unnest(cors_origins) FROM accounts")))
