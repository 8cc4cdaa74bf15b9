"""Reads what the rules need to know about the messages that a bulk action selects."""

from datetime import datetime

import msgspec
from sqlalchemy import Connection, text

from outboxd.delivery.model import ACCEPTED_BY_PROVIDER, MessageState, State
from outboxd.store.bulk import runs
from outboxd.store.db import SEARCH, transaction
from outboxd.store.erased_addresses import is_hash_sql
from outboxd.store.queue.deliveries import LEASE
from outboxd.store.reports.message_filter import STORED_STATE, TABLES, MessageFilter, where
from outboxd.store.suppressions import STOPPING


class Candidate(MessageState, kw_only=True):
    """One message, or several that the rules cannot tell apart. Reading 100,000 one by one would take seconds.

    So the fields hold only what the rules need. A time says only whether it has passed, `recipients` is empty if
    nothing is in doubt, and mail that one attempt left wholly in doubt has one stand-in recipient.
    """

    message_ids: list[str]
    paused_account_id: int | None
    send_at: datetime | None  # Exact if it is cancelled.
    replayed_by: int | None  # An earlier run that this action must not repeat.
    has_suppressed_recipient: bool


def _past_or_future(column: str) -> str:
    return f"CASE WHEN {column} <= now() THEN now() WHEN {column} > now() THEN now() + interval '1 day' END"


# OFFSET 0 has each value computed once for a row. `shared` is true if every recipient is unsent, and has the same one
# doubt, under the key of the whole message. A sole recipient's state is not read: sent mail has no risk to judge.
_DOUBTS = """
    LEFT JOIN LATERAL (
        SELECT CAST(first->>'covered_until' AS timestamptz) AS covered_until,
            first->>'dedupe_key' = CAST(m.notification_id AS text)
                AND jsonb_array_length(doubts) = cardinality(m.addresses)
                AND (cardinality(m.addresses) = 1 OR doubts <@ jsonb_build_array(first)
                    AND NOT oc.recipients @? '$[*] ? (!exists(@.doubts) || {accepted})') AS shared
        FROM (SELECT jsonb_path_query_array(oc.recipients, '$[*].doubts.*') AS doubts OFFSET 0) listed,
            LATERAL (SELECT doubts->0 AS first) one
        WHERE oc.recipients @? '$[*].doubts' OFFSET 0
    ) d ON true
""".format(accepted=" || ".join(f'@.state == "{state}"' for state in sorted(ACCEPTED_BY_PROVIDER)))

_FIELDS = {
    "state": STORED_STATE,
    "cancelled_by": "oc.cancelled_by",
    "erased": "m.erased_at IS NOT NULL",
    "expires_at": _past_or_future("m.expires_at"),
    "due_at": _past_or_future("o.due_at"),
    "lease": LEASE,
    "parked": "o.status IS NOT DISTINCT FROM 'parked'",
    "paused_account_id": """
        CASE WHEN m.account_id = ANY(ARRAY(SELECT id FROM accounts WHERE paused_at IS NOT NULL)) THEN m.account_id END
    """,
    "send_at": f"""
        CASE WHEN oc.state = 'cancelled' AND m.send_at > now() THEN m.send_at ELSE {_past_or_future("m.send_at")} END
    """,
    "replayed_by": runs.REPLAYED_BY,
    # The usual entries are joined, which is much faster than a lookup for each row.
    "has_suppressed_recipient": f"""
        s.address IS NOT NULL OR ss.address IS NOT NULL OR (
            cardinality(m.addresses) > 1
            OR m.account_id = ANY(ARRAY(SELECT DISTINCT account_id FROM suppressions WHERE {is_hash_sql("address")}))
        ) AND EXISTS (SELECT FROM unnest(m.addresses) given, LATERAL (SELECT FROM {STOPPING} LIMIT 1) found)
    """,
    "notification_id": "CASE WHEN NOT d.shared THEN CAST(m.notification_id AS text) ELSE '' END",
}
assert {*_FIELDS, "recipients", "message_ids"} == set(Candidate.__struct_fields__)

# Dedupe windows that end within one minute are grouped, and count as ending with the first.
_OWN_RECIPIENTS = "CASE WHEN NOT d.shared THEN oc.recipients END"
_GROUPS = f"d.shared, {_OWN_RECIPIENTS}, date_bin('1 minute', d.covered_until, now())"
_RECIPIENTS = f"""
    CASE WHEN d.shared THEN jsonb_build_array(jsonb_build_object(
        'address', '', 'state', 'pending',
        'doubts', jsonb_build_object('', jsonb_build_object('dedupe_key', '', 'covered_until', min(d.covered_until)))
    )) ELSE coalesce({_OWN_RECIPIENTS}, '[]') END
"""

_FIRST_RECIPIENT = "m.account_id, lower(m.addresses[1])"

_decode = msgspec.json.Decoder(Candidate).decode


def load(connection: Connection, message_ids: list[str], overlap: runs.ReplayOverlap) -> list[Candidate]:
    return _load(connection, *where(MessageFilter(ids=message_ids)), overlap)


@transaction(SEARCH)
def load_unsent(connection: Connection, filters: MessageFilter, overlap: runs.ReplayOverlap) -> list[Candidate]:
    condition, parameters = where(filters, being_sent_too=True)
    # The planner expects a group for each row, and would sort. There are few groups, so hashing is much faster.
    connection.execute(text("SET LOCAL enable_sort = off"))
    found = _load(connection, f"{condition} AND oc.state IS DISTINCT FROM 'sent'", parameters, overlap)
    connection.execute(text("SET LOCAL enable_sort TO DEFAULT"))
    return found


def _load(
    connection: Connection, condition: str, parameters: dict[str, object], overlap: runs.ReplayOverlap
) -> list[Candidate]:
    statement = f"""
        SELECT CAST(row_to_json(candidate) AS text) FROM (
            SELECT {", ".join(f"{value} AS {name}" for name, value in _FIELDS.items())},
                {_RECIPIENTS} AS recipients, array_agg(m.id) AS message_ids
            FROM {TABLES} LEFT JOIN replayed r ON r.message_id = m.id
                LEFT JOIN suppressions s ON (s.account_id, s.address, s.stream) = ({_FIRST_RECIPIENT}, '')
                LEFT JOIN suppressions ss ON (ss.account_id, ss.address, ss.stream) = ({_FIRST_RECIPIENT}, m.stream)
                {_DOUBTS}
            WHERE {condition}
            GROUP BY {", ".join(str(number + 1) for number in range(len(_FIELDS)))}, {_GROUPS}
        ) candidate
    """
    return list(map(_decode, connection.scalars(text(statement), parameters | overlap._asdict()).all()))


@transaction(SEARCH)
def count_sent(connection: Connection, filters: MessageFilter) -> tuple[int, str | None]:
    """Return how many of the selected messages were sent, and the ID of one. There may be too many to load."""
    if filters.state and State.SENT not in filters.state:
        return 0, None
    condition, parameters = where(filters)
    statement = f"""
        SELECT count(*), min(CAST(m.id AS text) COLLATE "C") AS example
        FROM {TABLES} WHERE {condition} AND oc.state = 'sent'
    """
    row = connection.execute(text(statement), parameters).one()
    return row._mapping["count"], row.example
