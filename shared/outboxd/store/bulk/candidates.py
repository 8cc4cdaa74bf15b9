"""Reads what the rules need to know about the messages that a bulk action selects."""

from datetime import datetime

import msgspec
from sqlalchemy import Connection, text

from outboxd.delivery.model import MessageState
from outboxd.store.bulk import runs
from outboxd.store.db import SEARCH, transaction
from outboxd.store.queue.deliveries import LEASE
from outboxd.store.reports.message_filter import STORED_STATE, TABLES, MessageFilter, where


class Candidate(MessageState, kw_only=True):
    """One message, or several whose fields here are all equal.

    `recipients` and `notification_id` matter only to the risk of a duplicate, so they are empty if nothing is in doubt.
    """

    message_ids: list[str]
    account_id: int
    send_at: datetime | None
    replayed_by: int | None  # An earlier run that this action must not repeat.
    has_suppressed_recipient: bool


_IN_DOUBT = "oc.recipients @? '$[*].doubts'"

_FIELDS = {
    "state": STORED_STATE,
    "notification_id": f"CASE WHEN {_IN_DOUBT} THEN CAST(m.notification_id AS text) ELSE '' END",
    "recipients": f"CASE WHEN {_IN_DOUBT} THEN oc.recipients ELSE '[]' END",
    "cancelled_by": "oc.cancelled_by",
    "erased": "m.erased_at IS NOT NULL",
    "expires_at": "m.expires_at",
    "due_at": "o.due_at",
    "lease": LEASE,
    "parked": "o.status IS NOT DISTINCT FROM 'parked'",
    "account_id": "m.account_id",
    "send_at": "m.send_at",
    "replayed_by": runs.REPLAYED_BY,
    "has_suppressed_recipient": """
        m.account_id IN (SELECT id FROM accounts a WHERE EXISTS (SELECT FROM suppressions WHERE account_id = a.id))
        AND EXISTS (
            SELECT FROM unnest(m.addresses) given, suppressions s
            WHERE s.account_id = m.account_id AND s.address = lower(given)
        )
    """,
}
assert {*_FIELDS, "message_ids"} == set(Candidate.__struct_fields__)

_decode = msgspec.json.Decoder(Candidate).decode


def load(
    connection: Connection, filters: MessageFilter, overlap: runs.ReplayOverlap, *, sent_too: bool = True
) -> list[Candidate]:
    condition, parameters = where(filters)
    statement = f"""
        SELECT CAST(row_to_json(candidate) AS text) FROM (
            SELECT {", ".join(f"{value} AS {name}" for name, value in _FIELDS.items())}, array_agg(m.id) AS message_ids
            FROM {TABLES} LEFT JOIN replayed r ON r.message_id = m.id
            WHERE {condition} {"" if sent_too else "AND oc.state IS DISTINCT FROM 'sent'"}
            GROUP BY {", ".join(str(number + 1) for number in range(len(_FIELDS)))}
        ) candidate
    """
    return list(map(_decode, connection.scalars(text(statement), parameters | overlap._asdict()).all()))


@transaction(SEARCH)
def count_sent(connection: Connection, filters: MessageFilter) -> tuple[int, str | None]:
    """Return how many of the selected messages were sent, and the ID of one. There may be too many to load."""
    condition, parameters = where(filters)
    statement = f"""
        SELECT count(*), min(CAST(m.id AS text) COLLATE "C") AS example
        FROM {TABLES} WHERE {condition} AND oc.state = 'sent'
    """
    row = connection.execute(text(statement), parameters).one()
    return row._mapping["count"], row.example
