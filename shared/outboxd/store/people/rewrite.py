"""The only way to rewrite history. It goes through a database function, so no role needs the right to do more."""

from collections.abc import Mapping

from sqlalchemy import Connection, text

from outboxd.store.db import to_json
from outboxd.store.intake import receipts

# The function refuses to work unless its transaction has written this to the audit trail.
AUDIT_ACTION = "person.erase"

_REDACT = text("SELECT redact(:table, CAST(:changes AS jsonb))")
_LOCK_KEYS = text(f"SELECT {receipts.LOCK_KEY} FROM receipts WHERE ctid = ANY(CAST(:versions AS tid[]))")


def redact(connection: Connection, table: str, changes: Mapping[str, Mapping[str, str]]) -> int:
    """Write new values, given by row version and column. Return how many of the rows were still at that version."""
    if table == "receipts":
        connection.execute(_LOCK_KEYS, {"versions": list(changes)})
    written: int = connection.execute(_REDACT, {"table": table, "changes": to_json(changes)}).scalar_one()
    return written
