"""Which of some messages' recipients are suppressed now."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, text

from outboxd.store.db import to_array


class Suppressed(NamedTuple):
    address: str
    cause: str
    since: datetime


_OF_MESSAGES = text("""
    SELECT m.id, given, s.cause, s.created_at
    FROM messages m, unnest(m.addresses) given, LATERAL (
        SELECT cause, created_at FROM suppressions WHERE account_id = m.account_id AND address = lower(given) LIMIT 1
    ) s
    WHERE m.id = ANY(CAST(:ids AS uuid[]))
""")


def recipients_of(connection: Connection, message_ids: Sequence[str]) -> dict[str, list[Suppressed]]:
    found: dict[str, list[Suppressed]] = {message_id: [] for message_id in message_ids}
    for row in connection.execute(_OF_MESSAGES, {"ids": to_array(message_ids)}):
        found[row.id].append(Suppressed(row.given, row.cause, row.created_at))
    return found
