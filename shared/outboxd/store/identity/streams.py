"""Streams: the kinds of mail in an account."""

from collections.abc import Mapping
from datetime import datetime

from msgspec import Struct
from sqlalchemy import Connection, text

from outboxd.auth.principal import PriorityName
from outboxd.store.db import row_as, rows_as


class Stream(Struct):
    account: str
    name: str
    priority: PriorityName  # The default for its mail.
    route: list[str]  # The providers that may send its mail, in order. Empty for the account's route.
    daily_quota: int | None  # If it has one, its mail counts against this and not against the account's.
    unsubscribe: bool
    created_at: datetime


_SELECT = """
    SELECT a.name AS account, s.name, s.priority, s.route, s.daily_quota, s.unsubscribe, s.created_at
    FROM streams s JOIN accounts a ON a.id = s.account_id WHERE s.deleted_at IS NULL
"""
_FIND = text(f"{_SELECT} AND s.account_id = :account_id AND s.name = :name")
_LIST = text(f"{_SELECT} AND s.account_id = coalesce(:account_id, s.account_id) ORDER BY a.name, s.name")
_EVER_EXISTED = text("SELECT true FROM streams WHERE name = :name AND account_id = coalesce(:account_id, account_id)")

# An account's row has an empty stream.
_ROUTES = text("""
    SELECT name, '', route FROM accounts WHERE route <> '{}'
    UNION ALL
    SELECT a.name, s.name COLLATE "default", s.route FROM streams s JOIN accounts a ON a.id = s.account_id
    WHERE s.route <> '{}' AND s.deleted_at IS NULL
    ORDER BY 1, 2
""")

_SAVE = text("""
    INSERT INTO streams AS s (account_id, name, priority, route, daily_quota, unsubscribe)
    VALUES (:account_id, :name, :priority, :route, :daily_quota, :unsubscribe)
    ON CONFLICT (account_id, name) DO UPDATE SET
        priority = :priority, route = :route, daily_quota = :daily_quota, unsubscribe = :unsubscribe,
        created_at = CASE WHEN s.deleted_at IS NULL THEN s.created_at ELSE now() END, deleted_at = NULL
""")
_DELETE = text("UPDATE streams SET deleted_at = now() WHERE account_id = :account_id AND name = :name")

_TOUCH_ACCOUNT = text("UPDATE accounts SET route = route WHERE id = :account_id")


def route_sql(account_id: str, stream: str) -> str:
    """Return SQL for the route of some mail: its stream's, or else its account's. A deleted stream keeps its route."""
    return f"""coalesce(
        (SELECT route FROM streams WHERE account_id = {account_id} AND name = {stream} AND route <> '{{}}'),
        (SELECT route FROM accounts WHERE id = {account_id})
    )"""


def lock_for_change(connection: Connection, account_id: int) -> None:
    """Rewrite the account's row. That orders changes to its streams, and outdates every cached principal."""
    connection.execute(_TOUCH_ACCOUNT, {"account_id": account_id})


def find(connection: Connection, account_id: int, name: str) -> Stream | None:
    return row_as(Stream, connection.execute(_FIND, {"account_id": account_id, "name": name}))


def list_all(connection: Connection, account_id: int | None = None) -> list[Stream]:
    return rows_as(Stream, connection.execute(_LIST, {"account_id": account_id}))


def ever_existed(connection: Connection, name: str, account_id: int | None) -> bool:
    return bool(connection.scalar(_EVER_EXISTED, {"account_id": account_id, "name": name}))


def routes(connection: Connection) -> list[tuple[str, str, list[str]]]:
    """Return every route that is set, each with its account and stream."""
    return [(account, stream, route) for account, stream, route in connection.execute(_ROUTES)]


def save(connection: Connection, account_id: int, name: str, settings: Mapping[str, object]) -> None:
    """Add a stream, or replace all of its settings."""
    connection.execute(_SAVE, {**settings, "account_id": account_id, "name": name})


def delete(connection: Connection, account_id: int, name: str) -> None:
    connection.execute(_DELETE, {"account_id": account_id, "name": name})
