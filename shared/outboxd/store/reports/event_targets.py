"""Finds the messages that providers' events are about."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, text

from outboxd.store.db import to_json


class EventIds(NamedTuple):
    ours: str | None
    theirs: str | None


_FIND = text("""
    SELECT coalesce(
        (SELECT id FROM messages WHERE notification_id = CAST(ids->>0 AS uuid)),
        (SELECT message_id FROM attempts WHERE provider_message_id = ids->>1 AND provider = :provider LIMIT 1)
    )
    FROM json_array_elements(CAST(:events AS json)) WITH ORDINALITY AS events (ids, place) ORDER BY place
""")

_ATTEMPTED = text("""
    SELECT message_id, array_agg(recipient->>'address') AS addresses
    FROM attempts, jsonb_array_elements(recipients) recipient
    WHERE message_id = ANY(CAST(:ids AS uuid[])) AND provider = :provider GROUP BY message_id
""")


def find(connection: Connection, provider: str, events: Sequence[EventIds]) -> list[str | None]:
    """Return each event's message ID, by our ID or else by the provider's."""
    return list(connection.scalars(_FIND, {"events": to_json(events), "provider": provider}))


def attempted(connection: Connection, provider: str, message_ids: Sequence[str]) -> dict[str, list[str]]:
    """Return, by message, the addresses of its recorded attempts at this provider."""
    rows = connection.execute(_ATTEMPTED, {"ids": message_ids, "provider": provider})
    return {row.message_id: row.addresses for row in rows}
