"""The replies in providers' events. One may quote the mail, so it is kept and erased with the content."""

from collections.abc import Mapping, Sequence

from sqlalchemy import Connection, text

from outboxd.store.db import to_array, to_json

_SAVE = text("""
    UPDATE contents SET event_replies = coalesce(event_replies, '{}') || CAST(:replies AS jsonb)
    WHERE message_id = CAST(:id AS uuid)
""")
_READ = text("""
    SELECT message_id, event_replies FROM contents
    WHERE message_id = ANY(CAST(:ids AS uuid[])) AND event_replies IS NOT NULL
""")


def save(connection: Connection, message_id: str, replies: Mapping[str, str]) -> None:
    """Store replies by address. If the content has been erased, nothing is stored."""
    if replies:
        connection.execute(_SAVE, {"id": message_id, "replies": to_json(replies)})


def read(connection: Connection, message_ids: Sequence[str]) -> dict[str, dict[str, str]]:
    """Return the replies of each message that has any, by address."""
    return {row.message_id: row.event_replies for row in connection.execute(_READ, {"ids": to_array(message_ids)})}
