"""The replies in providers' events. One may quote the mail, so it is kept and erased with the content."""

from collections.abc import Mapping

from sqlalchemy import Connection, text

from outboxd.store.db import to_json

_SAVE = text("""
    UPDATE contents SET event_replies = coalesce(event_replies, '{}') || CAST(:replies AS jsonb)
    WHERE message_id = CAST(:id AS uuid)
""")
_READ = text("SELECT event_replies FROM contents WHERE message_id = CAST(:id AS uuid)")


def save(connection: Connection, message_id: str, replies: Mapping[str, str]) -> None:
    """Store replies by address. If the content has been erased, nothing is stored."""
    if replies:
        connection.execute(_SAVE, {"id": message_id, "replies": to_json(replies)})


def read(connection: Connection, message_id: str) -> dict[str, str]:
    return connection.scalar(_READ, {"id": message_id}) or {}
