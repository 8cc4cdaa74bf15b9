"""The audit trail: who did what, when and why. Entries are written in the transaction of the change."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct
from sqlalchemy import Connection, text

from outboxd.store.db import SEARCH, literals, rows_as, to_json, transaction


class Entry(Struct):
    id: int
    at: datetime
    actor: str
    action: str
    reason: str | None
    message_id: str | None
    detail: dict[str, Any] | None


class SnsConfirmation(Struct):
    """A link that someone must open before Amazon SNS sends any event."""

    provider: str
    at: datetime
    link: str


SNS_CONFIRMATION = "events.confirmation"

# Amazon's links last two days.
_CONFIRMATIONS = text(f"""
    SELECT detail->>'provider' AS provider, at, detail->>'link' AS link FROM audit
    WHERE message_id IS NULL AND action = '{SNS_CONFIRMATION}' AND at > now() - interval '2 days' ORDER BY id DESC
""")

# The condition of the index audit_of_people.
_OF_PEOPLE = "(message_id IS NULL OR action = 'content.view')"

OF_EVERY_MESSAGE = ("accept", "event")
# The condition of the index audit_searchable. It adds what senders do, such as erasing a message.
_SEARCHABLE = f"action NOT IN ({literals(OF_EVERY_MESSAGE)}) AND (message_id IS NULL OR detail->'run' IS NULL)"

_CONDITIONS = {
    "message_ids": "message_id = ANY(CAST(:message_ids AS uuid[]))",
    # Details are searched as they are shown, which is name=value.
    "words": """position(lower(:words) IN lower(
        concat_ws(' ', reason, replace(replace(CAST(detail AS text), '": ', '='), '"', ''))
    )) > 0""",
    "actor": "position(lower(:actor) IN lower(actor)) > 0",
    "action": "action LIKE '%' || :action || '%'",
    "since": "at >= :since",
    "before_id": "id < CAST(:before_id AS numeric)",
}

_RECORD = text("""
    INSERT INTO audit (message_id, actor, action, reason, detail)
    SELECT message_id, :actor, :action, :reason, nullif(CAST(:detail AS jsonb), 'null')
    FROM unnest(CAST(:message_ids AS uuid[])) message_id
""")

_JUST_RECORDED = text("""
    SELECT count(*) FROM audit WHERE message_id = CAST(:message_id AS uuid)
        AND actor = :actor AND action = :action AND reason = :reason AND at > now() - interval '10 seconds'
""")


def record(
    connection: Connection,
    actor: str,
    action: str,
    reason: str | None = None,
    detail: Mapping[str, object] | None = None,
    message_ids: Sequence[str | None] = (None,),
) -> None:
    """Write one entry for each message named or, by default, one that is about no message."""
    entry = {"actor": actor, "action": action, "reason": reason, "detail": to_json(detail)}
    connection.execute(_RECORD, entry | {"message_ids": list(message_ids)})


def was_just_recorded(connection: Connection, actor: str, action: str, reason: str, message_id: str) -> bool:
    entry = {"actor": actor, "action": action, "reason": reason, "message_id": message_id}
    return bool(connection.scalar(_JUST_RECORDED, entry))


def search(connection: Connection, limit: int, **wanted: object) -> list[Entry]:
    """Return entries, newest first. Unless messages are named, a run has only its own entries.

    With no filter they are operators' actions, which a sender that erases all its mail would otherwise bury.
    """
    conditions = [_CONDITIONS[name] for name, value in wanted.items() if value is not None]
    if wanted.get("message_ids") is None:
        is_filtered = any(wanted.get(name) for name in ("words", "actor", "action"))
        conditions.append(_SEARCHABLE if is_filtered else _OF_PEOPLE)
    statement = f"""
        SELECT {", ".join(Entry.__struct_fields__)} FROM audit WHERE {" AND ".join(conditions)}
        ORDER BY id DESC LIMIT :limit
    """
    return rows_as(Entry, connection.execute(text(statement), wanted | {"limit": limit}))


@transaction(SEARCH)
def sns_confirmations(connection: Connection) -> list[SnsConfirmation]:
    return rows_as(SnsConfirmation, connection.execute(_CONFIRMATIONS))
