"""Operators' pauses of a provider or an account."""

from typing import Literal

from sqlalchemy import Connection, text

PauseTarget = Literal["provider", "account"]

_TABLES = {"provider": "providers", "account": "accounts"}


def set_pause(connection: Connection, target: PauseTarget, name: str, reason: str | None) -> bool:
    """Pause with this reason, or resume if it is None. Return whether anything changed."""
    statement = f"""
        UPDATE {_TABLES[target]} SET pause_reason = :reason,
            paused_at = CASE WHEN CAST(:reason AS text) IS NOT NULL THEN coalesce(paused_at, now()) END
        WHERE name = :name AND pause_reason IS DISTINCT FROM :reason
    """
    return bool(connection.execute(text(statement), {"name": name, "reason": reason}).rowcount)
