"""Finds messages by whatever names them: our two IDs, a Message-ID, a provider's ID or an idempotency key."""

import re
from collections.abc import Iterable

from sqlalchemy import Connection, text

from outboxd.store.db import to_array, to_json

# A UUID alone, or at the start of a Message-ID or of a dedupe key.
_OURS = re.compile(r"([0-9a-f]{8})-?([0-9a-f]{4})-?([0-9a-f]{4})-?([0-9a-f]{4})-?([0-9a-f]{12})(?:\.\w{16}|@.+)?", re.I)
_HEADER_NAME = re.compile(r"^(message-id|x-notification-id|idempotency-key):", re.I)

_FIND = text("""
    SELECT place, message_id
    FROM json_to_recordset(CAST(:wanted AS json)) AS wanted(place int, id uuid, word text), LATERAL (
        SELECT id FROM messages WHERE id = wanted.id
        UNION SELECT id FROM messages WHERE notification_id = wanted.id
        UNION SELECT message_id FROM attempts WHERE provider_message_id = word
        UNION SELECT message_id FROM receipts WHERE key = word
        UNION SELECT message_id FROM message_id_headers WHERE header = word
    ) found (message_id)
    ORDER BY message_id DESC
""")

_EXISTING = text("SELECT id FROM messages WHERE id = ANY(CAST(:ids AS uuid[]))")


def find(connection: Connection, references: Iterable[str]) -> dict[str, list[str]]:
    """Return the message IDs that each reference may mean. A receipt outlives its message, so one may be pruned."""
    words = {given: _HEADER_NAME.sub("", given.strip()).strip(" \t\"'<>") for given in references}
    uuids = {given: "-".join(ours.groups()).lower() for given, word in words.items() if (ours := _OURS.fullmatch(word))}
    # Long lists are of message IDs, which need one lookup each and not four.
    existing = set(connection.scalars(_EXISTING, {"ids": to_array(uuids.values())}))
    found = {given: [uuids[given]] if uuids.get(given) in existing else [] for given in words}
    others = [given for given, message_ids in found.items() if not message_ids]
    wanted = [{"place": place, "id": uuids.get(given), "word": words[given]} for place, given in enumerate(others)]
    for row in connection.execute(_FIND, {"wanted": to_json(wanted)}):
        found[others[row.place]].append(row.message_id)
    return found
