"""Finds messages by whatever names them: our two IDs, a Message-ID, a provider's ID, a key, a request ID or a trace."""

import re
from collections.abc import Iterable, Sequence
from uuid import UUID

from sqlalchemy import Connection, text

from outboxd.intake.idempotency import key_from_name
from outboxd.mail.traces import parse_traceparent, trace_id_of
from outboxd.store.db import to_array, to_json
from outboxd.store.queue.deliveries import TRACE_ID
from outboxd.store.reports.message_filter import IN_ACCOUNTS

# A UUID alone, or at the start of a Message-ID or of a dedupe key.
_OURS = re.compile(r"([0-9a-f]{8})-?([0-9a-f]{4})-?([0-9a-f]{4})-?([0-9a-f]{4})-?([0-9a-f]{12})(?:\.\w{16}|@.+)?", re.I)
_HEADER_NAME = re.compile(
    r"^(message-id|x-notification-id|idempotency-key|request[- ]id|traceparent|trace[-_ ]id):", re.I
)

_FIND = text(f"""
    SELECT place, message_id
    FROM json_to_recordset(CAST(:wanted AS json)) AS wanted(
        place int, id uuid, word text, key text, trace_id text, traceparent text
    ), LATERAL (
        SELECT id FROM messages WHERE id = wanted.id
        UNION SELECT id FROM messages WHERE notification_id = wanted.id
        UNION SELECT message_id FROM attempts WHERE provider_message_id = word
        UNION SELECT message_id FROM receipts WHERE receipts.key = word
        UNION SELECT message_id FROM receipts WHERE receipts.key = wanted.key AND wanted.key <> word
        UNION SELECT message_id FROM message_id_headers WHERE header = word
        -- A whole traceparent means the messages of its own span, if there are any, and otherwise its trace's.
        UNION (
            SELECT id FROM messages m WHERE m.traceparent IS NOT NULL AND {TRACE_ID} = wanted.trace_id
            ORDER BY m.traceparent = wanted.traceparent DESC FETCH FIRST ROW WITH TIES
        )
    ) found (message_id)
    ORDER BY message_id DESC
""")

# A request's ID and those of the messages that it made all start with the time, so only a few minutes are searched.
_MADE_BY_REQUEST = text("""
    SELECT message_id FROM audit
    WHERE message_id BETWEEN CAST(:first AS uuid) AND CAST(:last AS uuid) AND detail->>'request_id' = :request_id
    ORDER BY message_id DESC
""")
_LONGEST_REQUEST_MILLISECONDS = 310_000

_EXISTING = text("SELECT id FROM messages WHERE id = ANY(CAST(:ids AS uuid[]))")
_OF_ACCOUNTS = text(f"SELECT id FROM messages m WHERE id = ANY(CAST(:ids AS uuid[])) AND {IN_ACCOUNTS}")


def find(
    connection: Connection, references: Iterable[str], only_accounts: Sequence[str] | None = None
) -> dict[str, list[str]]:
    """Return the message IDs that each reference may mean. A receipt outlives its message, so one may be pruned.

    With `only_accounts`, return only those accounts' stored messages.
    """
    found = _find(connection, references)
    if only_accounts is None:
        return found
    wanted = {"ids": to_array(one for ids in found.values() for one in ids), "only_accounts": only_accounts}
    visible = set(connection.scalars(_OF_ACCOUNTS, wanted))
    return {given: [one for one in ids if one in visible] for given, ids in found.items()}


def _find(connection: Connection, references: Iterable[str]) -> dict[str, list[str]]:
    words = {given: _bare(given) for given in references}
    uuids = {given: "-".join(ours.groups()).lower() for given, word in words.items() if (ours := _OURS.fullmatch(word))}
    # Long lists are of message IDs, which need one lookup each and not four.
    existing = set(connection.scalars(_EXISTING, {"ids": to_array(uuids.values())}))
    found = {given: [uuids[given]] if uuids.get(given) in existing else [] for given in words}
    others = [given for given, message_ids in found.items() if not message_ids]
    wanted = [
        {
            "place": place,
            "id": uuids.get(given),
            "word": words[given],
            "key": key_from_name(_without_header_name(given)),
        }
        | _trace(words[given].lower())
        for place, given in enumerate(others)
    ]
    for row in connection.execute(_FIND, {"wanted": to_json(wanted)}):
        found[others[row.place]].append(row.message_id)
    if len(found) == 1:  # It costs too much for each of a list.
        found = {given: ids or _made_by_request(connection, uuids.get(given)) for given, ids in found.items()}
    return found


def is_message_id_header(reference: str) -> bool:
    """Return whether this is one of our Message-IDs, which look like addresses."""
    return bool(_OURS.fullmatch(_bare(reference)))


def _bare(reference: str) -> str:
    return _without_header_name(reference).strip(" \t\"'<>")


def _without_header_name(reference: str) -> str:
    return _HEADER_NAME.sub("", reference.strip()).strip()


def _trace(word: str) -> dict[str, str | None]:
    traceparent = parse_traceparent(word)
    return {"traceparent": traceparent, "trace_id": trace_id_of(traceparent) if traceparent else word}


def _made_by_request(connection: Connection, request_id: str | None) -> list[str]:
    if not request_id or UUID(request_id).version != 7:
        return []
    began = UUID(request_id).int >> 80
    ended = min(began + _LONGEST_REQUEST_MILLISECONDS, 2**48 - 1)
    span = {"first": str(UUID(int=began << 80)), "last": str(UUID(int=ended << 80))}
    return list(connection.scalars(_MADE_BY_REQUEST, span | {"request_id": request_id}))
