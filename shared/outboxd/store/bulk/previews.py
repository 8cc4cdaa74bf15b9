"""Previews of bulk actions. Each is kept for a day, so that confirming it changes only the messages that it listed."""

from datetime import datetime

from sqlalchemy import Connection, text

_OLD = "as_of < now() - interval '1 day'"

_SAVE = text(f"""
    WITH old AS (DELETE FROM previews WHERE as_of IN (SELECT as_of FROM previews WHERE {_OLD} FOR UPDATE SKIP LOCKED))
    INSERT INTO previews (as_of, selection, document) VALUES (:as_of, :selection, :document) ON CONFLICT DO NOTHING
""")

_FIND = text(f"SELECT document FROM previews WHERE as_of = :as_of AND selection = :selection AND NOT {_OLD}")


def save(connection: Connection, as_of: datetime, selection: bytes, document: str) -> None:
    connection.execute(_SAVE, {"as_of": as_of, "selection": selection, "document": document})


def find(connection: Connection, as_of: datetime, selection: bytes) -> str | None:
    return connection.execute(_FIND, {"as_of": as_of, "selection": selection}).scalar()
