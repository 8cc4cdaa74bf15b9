"""What all workers must agree on about a provider: its pause and its rate limit."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, text

from outboxd.errors import NotFound
from outboxd.store.db import rows_as


class ProviderRow(NamedTuple):
    name: str
    paused_at: datetime | None = None
    pause_reason: str | None = None
    next_slot: datetime | None = None  # When its rate limit next has room.


_NEXT_SLOT = text("""
    SELECT CAST(extract(epoch FROM next_slot - clock_timestamp()) AS float8)
    FROM providers WHERE name = :name FOR UPDATE
""")

_RESERVE = text("""
    UPDATE providers SET next_slot = greatest(next_slot, clock_timestamp()) + make_interval(secs => :seconds)
    WHERE name = :name
""")


def register(connection: Connection, names: Sequence[str]) -> None:
    statement = "INSERT INTO providers (name) SELECT unnest(CAST(:names AS text[])) ORDER BY 1 ON CONFLICT DO NOTHING"
    connection.execute(text(statement), {"names": names})


def lock_rate_limit(connection: Connection, name: str) -> float:
    """Lock the provider's rate limit, and return the seconds until it has room."""
    wait: float = connection.execute(_NEXT_SLOT, {"name": name}).scalar_one()
    return wait


def reserve(connection: Connection, name: str, seconds: float) -> None:
    """Take the next `seconds` of the provider's rate limit."""
    connection.execute(_RESERVE, {"name": name, "seconds": seconds})


def note_resumed(connection: Connection, name: str) -> None:
    """Tell workers to forget their own failures to connect to this provider."""
    connection.execute(text("UPDATE providers SET resumed_at = now() WHERE name = :name"), {"name": name})


def list_all(connection: Connection) -> list[ProviderRow]:
    return rows_as(ProviderRow, connection.execute(text(f"SELECT {', '.join(ProviderRow._fields)} FROM providers")))


def known_name(connection: Connection, given: str, configured: Collection[str]) -> str:
    """Return the name of a provider that is configured or that a worker has ever had, or raise NotFound."""
    known = sorted({*configured, *(provider.name for provider in list_all(connection))})
    if (name := given.strip().lower()) not in known:
        hint = f"The providers are: {', '.join(known)}." if known else "No worker has run, and the settings name none."
        raise NotFound(f"No provider is named {given}. {hint}")
    return name
