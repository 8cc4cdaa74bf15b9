"""The audit trail: who did what, when and why. Entries are written in the transaction of the change."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct
from sqlalchemy import Connection, text

from outboxd.store.db.sql import to_json


class Entry(Struct):
    id: int
    at: datetime
    actor: str
    action: str
    reason: str | None
    message_id: str | None
    detail: dict[str, Any] | None


# As the index audit_of_people has it.
_OF_PEOPLE = "(message_id IS NULL OR action = 'content.view')"

_CONDITIONS = {
    "message_id": "message_id = CAST(:message_id AS uuid)",
    "actor": "position(lower(:actor) IN lower(actor)) > 0",
    "action": "starts_with(action, :action)",
    "since": "at >= :since",
    "before_id": "id < CAST(:before_id AS numeric)",
}

_RECORD = text("""
    INSERT INTO audit (message_id, actor, action, reason, detail)
    SELECT message_id, :actor, :action, :reason, nullif(CAST(:detail AS jsonb), 'null')
    FROM unnest(CAST(:message_ids AS uuid[])) message_id
""")


def record(
    connection: Connection,
    actor: str,
    action: str,
    *,
    reason: str | None = None,
    detail: Mapping[str, object] | None = None,
    message_ids: Sequence[str | None] = (None,),
) -> None:
    """One entry for each message named or, by default, one that is about no message."""
    entry = {"actor": actor, "action": action, "reason": reason, "detail": to_json(detail)}
    connection.execute(_RECORD, entry | {"message_ids": list(message_ids)})


def search(connection: Connection, limit: int, **wanted: object) -> list[Entry]:
    """Newest first. Unless one message is wanted, it is what operators did, with a whole run as one entry."""
    conditions = [_CONDITIONS[name] for name, value in wanted.items() if value is not None]
    if wanted.get("message_id") is None:
        conditions.append(_OF_PEOPLE)
    statement = f"""
        SELECT {", ".join(Entry.__struct_fields__)} FROM audit WHERE {" AND ".join(conditions)}
        ORDER BY id DESC LIMIT :limit
    """
    return [Entry(*row) for row in connection.execute(text(statement), wanted | {"limit": limit})]
