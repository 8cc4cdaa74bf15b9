"""Which of some messages' recipients are suppressed now."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, text

from outboxd.store.db import to_array
from outboxd.store.suppressions import STOPPING, entries_of


class Suppressed(NamedTuple):
    address: str
    stream: str | None
    cause: str
    since: datetime
    is_only_entry: bool  # The address has no other, for any stream.


_OF_MESSAGES = text(f"""
    SELECT m.id, given, nullif(s.stream, ''), s.cause, s.created_at,
        (SELECT count(*) = 1 FROM {entries_of("m.account_id", "given")} entry)
    FROM messages m, unnest(m.addresses) given, LATERAL (SELECT * FROM {STOPPING} ORDER BY stream) s
    WHERE m.id = ANY(CAST(:ids AS uuid[]))
""")


def recipients_of(connection: Connection, message_ids: Sequence[str]) -> dict[str, list[Suppressed]]:
    found: dict[str, list[Suppressed]] = {message_id: [] for message_id in message_ids}
    for row in connection.execute(_OF_MESSAGES, {"ids": to_array(message_ids)}):
        found[row.id].append(Suppressed(*row[1:]))
    return found
