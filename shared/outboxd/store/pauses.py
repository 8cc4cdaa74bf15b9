"""Operators' pauses of a provider or an account."""

from datetime import datetime
from typing import Literal

from msgspec import Struct
from sqlalchemy import Connection, text

from outboxd.store.db import rows_as

PauseTarget = Literal["provider", "account"]

_TABLES = {"provider": "providers", "account": "accounts"}
_COLUMNS = "name, paused_at, pause_reason AS reason, pause_version AS version"


class PauseState(Struct):
    name: str
    paused_at: datetime | None
    reason: str | None
    version: int  # How often it has been paused or resumed.


def list_all(connection: Connection, target: PauseTarget) -> list[PauseState]:
    return rows_as(PauseState, connection.execute(text(f"SELECT {_COLUMNS} FROM {_TABLES[target]} ORDER BY name")))


def lock(connection: Connection, target: PauseTarget, name: str) -> PauseState:
    statement = text(f"SELECT {_COLUMNS} FROM {_TABLES[target]} WHERE name = :name FOR NO KEY UPDATE")
    return PauseState(**connection.execute(statement, {"name": name}).one()._mapping)


def set_pause(connection: Connection, target: PauseTarget, name: str, reason: str | None) -> None:
    """Pause with this reason, or resume if it is None."""
    statement = f"""
        UPDATE {_TABLES[target]} SET pause_reason = :reason, pause_version = pause_version + 1,
            paused_at = CASE WHEN CAST(:reason AS text) IS NOT NULL THEN coalesce(paused_at, now()) END
        WHERE name = :name
    """
    connection.execute(text(statement), {"name": name, "reason": reason})
