"""Sorts a selection into kinds that an action treats alike, so that a preview judges one message of each."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, text

from outboxd.delivery.model import Delivery, State
from outboxd.store.bulk import runs
from outboxd.store.reports import messages
from outboxd.store.reports.messages import Selection


class Kind(NamedTuple):
    example: str
    size: int
    message_ids: list[str]
    account_id: int
    taken_by: int | None
    newer: bool  # It was accepted, or changed, after the given moment.
    suppressed: int


# Everything that the rules in `interventions` read must be in this list. A doubt that a provider's dedupe covers has
# a deadline of its own, so such a message is a kind by itself.
_ALIKE = """
    oc.state, oc.cancelled_by, o.status, o.due_at <= now(), m.erased_at IS NULL, m.expires_at <= now(),
    m.send_at > now(),
    CASE WHEN oc.state <> 'sent' AND oc.recipients @? '$[*].doubts' THEN
        CASE WHEN oc.recipients @? '$[*].doubts.*.covered_until ? (@ != null)' THEN CAST(m.id AS text)
        ELSE CAST(jsonb_path_query_array(oc.recipients, '$[*] ? (exists(@.doubts)).state') AS text) END
    END
"""

_SUPPRESSED = """
    CASE WHEN oc.state <> 'sent' AND m.account_id IN (SELECT id FROM accounts a WHERE EXISTS (
        SELECT FROM suppressions WHERE account_id = a.id
    )) THEN EXISTS (
        SELECT FROM unnest(m.addresses) given, suppressions s
        WHERE s.account_id = m.account_id AND s.address = lower(given)
    ) END
"""

_SEND_AT = text("SELECT id, send_at FROM messages WHERE id = ANY(CAST(:ids AS uuid[])) AND send_at > now()")


def survey(
    connection: Connection, selection: Selection, overlap: runs.ReplayOverlap, seen_at: datetime | None
) -> list[Kind]:
    """Run it in the SEARCHING mode. Nothing can be done to sent mail, so it is counted and not listed."""
    condition, parameters = messages.where(selection)
    statement = f"""
        SELECT min(CAST(m.id AS text) COLLATE "C"), count(*),
            string_agg(CAST(m.id AS text), ' ') FILTER (WHERE oc.state IS DISTINCT FROM 'sent'),
            m.account_id, {runs.TAKEN_BY} AS taken_by,
            coalesce(coalesce(oc.changed_at, m.accepted_at) > CAST(:seen_at AS timestamptz), false) AS newer,
            count(*) FILTER (WHERE {_SUPPRESSED})
        FROM {messages.TABLES} LEFT JOIN replayed r ON r.message_id = m.id
        WHERE {condition}
        GROUP BY m.account_id, taken_by, newer, {_ALIKE}
    """
    rows = connection.execute(text(statement), parameters | overlap._asdict() | {"seen_at": seen_at})
    return [Kind(example, size, (listed or "").split(), *rest) for example, size, listed, *rest in rows]


def scheduled(connection: Connection, deliveries: Iterable[Delivery]) -> dict[str, datetime]:
    """Those whose `send_at` is still to come."""
    message_ids = [one.message_id for one in deliveries if one.state in (State.QUEUED, State.CANCELLED)]
    return dict(connection.execute(_SEND_AT, {"ids": message_ids}).all())
