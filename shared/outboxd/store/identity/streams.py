"""Streams: the kinds of mail in an account."""

from collections.abc import Mapping, Sequence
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
_EVER_EXISTED = text("""
    SELECT true FROM streams s JOIN accounts a ON a.id = s.account_id
    WHERE s.name = :name AND coalesce(a.name = ANY(CAST(:accounts AS text[])), true) LIMIT 1
""")

# An account's row has an empty stream.
_ROUTES = text("""
    SELECT name, '', route FROM accounts WHERE route <> '{}'
    UNION ALL
    SELECT a.name, s.name COLLATE "default", s.route FROM streams s JOIN accounts a ON a.id = s.account_id
    WHERE s.route <> '{}' AND s.deleted_at IS NULL
    ORDER BY 1, 2
""")

# A change rewrites the account's row too, which outdates every cached principal of the account.
_TOUCH_ACCOUNT = "WITH account AS (UPDATE accounts SET route = route WHERE name = :account RETURNING id)"
_SAVE = text(f"""
    {_TOUCH_ACCOUNT}
    INSERT INTO streams AS s (account_id, name, priority, route, daily_quota, unsubscribe)
    VALUES ((SELECT id FROM account), :name, :priority, :route, :daily_quota, :unsubscribe)
    ON CONFLICT (account_id, name) DO UPDATE SET
        priority = :priority, route = :route, daily_quota = :daily_quota, unsubscribe = :unsubscribe,
        created_at = CASE WHEN s.deleted_at IS NULL THEN s.created_at ELSE now() END, deleted_at = NULL
""")
_DELETE = text(f"""
    {_TOUCH_ACCOUNT} UPDATE streams SET deleted_at = now() WHERE account_id = (SELECT id FROM account) AND name = :name
""")


def route_sql(account_id: str, stream: str) -> str:
    """Return SQL for the route of some mail: its stream's, or else its account's. A deleted stream keeps its route."""
    return f"""coalesce(
        (SELECT route FROM streams WHERE account_id = {account_id} AND name = {stream} AND route <> '{{}}'),
        (SELECT route FROM accounts WHERE id = {account_id})
    )"""


def find(connection: Connection, account_id: int, name: str) -> Stream | None:
    return row_as(Stream, connection.execute(_FIND, {"account_id": account_id, "name": name}))


def list_all(connection: Connection, account_id: int | None = None) -> list[Stream]:
    return rows_as(Stream, connection.execute(_LIST, {"account_id": account_id}))


def ever_existed(connection: Connection, name: str, accounts: Sequence[str] | None) -> bool:
    """Return whether one of these accounts, or with None any account, has or had such a stream."""
    return bool(
        connection.scalar(_EVER_EXISTED, {"accounts": None if accounts is None else list(accounts), "name": name})
    )


def routes(connection: Connection) -> list[tuple[str, str, list[str]]]:
    """Return every route that is set, each with its account and stream."""
    return [(account, stream, route) for account, stream, route in connection.execute(_ROUTES)]


def save(connection: Connection, account: str, name: str, settings: Mapping[str, object]) -> None:
    """Add a stream, or replace all of its settings."""
    connection.execute(_SAVE, {**settings, "account": account, "name": name})


def delete(connection: Connection, account: str, name: str) -> None:
    connection.execute(_DELETE, {"account": account, "name": name})
