"""When to erase sensitive mail that left the outbox with its content, because a person might still replay it."""

from collections.abc import Sequence

from sqlalchemy import Connection, text

_SCHEDULE = text("""
    INSERT INTO erasures (message_id, due_at)
    SELECT id, expires_at FROM messages WHERE id = ANY(CAST(:ids AS uuid[]))
    ON CONFLICT DO NOTHING
""")


def schedule(connection: Connection, message_ids: Sequence[str]) -> None:
    """Have retention erase these messages when they expire."""
    if message_ids:
        connection.execute(_SCHEDULE, {"ids": message_ids})
