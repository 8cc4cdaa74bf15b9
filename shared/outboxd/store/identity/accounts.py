"""Accounts: who may send, as whom, and how much."""

from collections.abc import Mapping
from datetime import datetime

from msgspec import Struct
from sqlalchemy import Connection, text

from outboxd.delivery.model import IfUnsure
from outboxd.errors import NotFound, WrongState


class Account(Struct):
    id: int
    name: str
    sender: str
    allowed_senders: list[str]
    notify: list[str]
    cors_origins: list[str]
    if_unsure: IfUnsure | None
    daily_quota: int | None
    paused_at: datetime | None
    pause_reason: str | None
    created_at: datetime


_COLUMNS = ", ".join(Account.__struct_fields__)
_SETTABLE = ("sender", "allowed_senders", "notify", "cors_origins", "if_unsure", "daily_quota")

_SET_PAUSE = text("""
    UPDATE accounts SET pause_reason = :reason,
        paused_at = CASE WHEN CAST(:reason AS text) IS NOT NULL THEN coalesce(paused_at, now()) END
    WHERE name = :name AND pause_reason IS DISTINCT FROM :reason
""")


def create(connection: Connection, name: str, settings: Mapping[str, object]) -> Account:
    statement = text("INSERT INTO accounts (name, sender) VALUES (:name, :sender) ON CONFLICT DO NOTHING RETURNING id")
    if connection.scalar(statement, {"name": name, "sender": settings["sender"]}) is None:
        raise WrongState(f"An account named {name} exists. Change it with `outboxd accounts update`.")
    return update(connection, name, settings)


def update(connection: Connection, name: str, settings: Mapping[str, object]) -> Account:
    """Changes the settings that are given, and no others."""
    if assignments := ", ".join(f"{column} = :{column}" for column in _SETTABLE if column in settings):
        connection.execute(text(f"UPDATE accounts SET {assignments} WHERE name = :name"), {**settings, "name": name})
    return get_by_name(connection, name)


def get_by_name(connection: Connection, name: str) -> Account:
    row = connection.execute(text(f"SELECT {_COLUMNS} FROM accounts WHERE name = :name"), {"name": name}).first()
    if row is None:
        raise NotFound(f"No account is named {name}. See `outboxd accounts list`.")
    return Account(*row)


def list_all(connection: Connection) -> list[Account]:
    return [Account(*row) for row in connection.execute(text(f"SELECT {_COLUMNS} FROM accounts ORDER BY name"))]


def cors_origins(connection: Connection) -> frozenset[str]:
    """Of all accounts together: a preflight carries no credential."""
    return frozenset(connection.scalars(text("SELECT DISTINCT unnest(cors_origins) FROM accounts")))


def set_pause(connection: Connection, name: str, reason: str | None) -> bool:
    """With no reason, it resumes. Returns whether anything changed."""
    return bool(connection.execute(_SET_PAUSE, {"name": name, "reason": reason}).rowcount)
