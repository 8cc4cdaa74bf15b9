"""Counts across all mail."""

from datetime import datetime
from typing import NamedTuple

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, text

from outboxd.delivery.model import Delivery, Priority, State
from outboxd.delivery.results import CauseCode, Result
from outboxd.store.db import SEARCH, rows_as, transaction
from outboxd.store.queue.claims import ONLY_PROVIDER
from outboxd.store.reports.message_filter import STAGES


class Destination(Struct):
    """Where an account's mail may go."""

    account: str
    route: list[str]  # The stream's or the account's. Empty for the default.
    provider: str = ""  # The only one, because of a pin or a replay's --via.
    pinned: bool = False
    identity: str | None = None
    stream: str | None = None  # Set only if the route is the stream's own.
    stream_is_deleted: bool = False

    @property
    def names(self) -> list[str]:
        return [self.provider] if self.provider else self.route


class Queue(Destination, kw_only=True):
    """The outbox rows that have one stream, destination and priority, and are parked by the same breaker or by none."""

    account_id: int
    priority: Priority
    parked_by: int | None
    size: int
    due: int
    sending: int
    scheduled: int  # Not due, and never tried.
    oldest_due_seconds: float | None  # It counts mail that is `sending` too, because a claim does not end the wait.


class Streak(NamedTuple):
    """What has happened since a provider last took any mail."""

    last_sent_at: datetime | None
    messages: int  # Those first tried since then, and still unsent.
    example: str | None
    cause: str | None


class Flow(Struct):
    """Messages accepted, and attempts by their result."""

    accepted: int = 0
    sent: int = 0
    deferred: int = 0
    refused: int = 0
    unavailable: int = 0
    unknown: int = 0


class FailureGroup(Struct):
    state: State
    cause: str | None
    providers: list[str]
    count: int
    last_hour: int
    first_at: datetime
    last_at: datetime
    cause_code: str | None = None


class RecentAttempts(NamedTuple):
    """A provider's share of the latest attempts."""

    provider: str
    unsent_in_a_row: int
    last_reply: str
    last_at: datetime
    mean_seconds: float | None
    sent_per_second: float  # Recipients, over the last minute at most.


_DUE = STAGES["due"]

# These expect a row `mail` with an account_id and a stream_name.
_ROUTE = """
    a.name AS account, coalesce(s.route, a.route) AS route, s.name AS stream,
    s.deleted_at IS NOT NULL AS stream_is_deleted
"""
_ROUTE_TABLES = """
    JOIN accounts a ON a.id = mail.account_id
    LEFT JOIN streams s ON s.account_id = a.id AND s.name = mail.stream_name AND s.route <> '{}'
"""

_DESTINATION = text(f"""
    SELECT {_ROUTE} FROM (VALUES (:account_id, CAST(:stream AS text))) mail (account_id, stream_name) {_ROUTE_TABLES}
""")

_QUEUES = text(f"""
    SELECT mail.*, {_ROUTE} FROM (
        SELECT account_id, stream AS stream_name, priority, CASE status WHEN 'parked' THEN parked_by END AS parked_by,
            {ONLY_PROVIDER} AS provider, pinned_to <> '' AS pinned, pinned_identity AS identity, count(*) AS size,
            count(*) FILTER (WHERE {_DUE}) AS due, count(*) FILTER (WHERE {STAGES["sending"]}) AS sending,
            count(*) FILTER (WHERE status = 'waiting' AND due_at > now() AND failed_at IS NULL) AS scheduled,
            CAST(extract(
                epoch FROM now() - min(least(due_at, now())) FILTER (WHERE {_DUE} OR {STAGES["sending"]})
            ) AS float8) AS oldest_due_seconds
        FROM outbox o GROUP BY 1, 2, 3, 4, 5, 6, 7
    ) mail {_ROUTE_TABLES}
    ORDER BY size DESC
""")

_LATEST_ATTEMPTS = "SELECT * FROM attempts ORDER BY finished_at DESC LIMIT 1000"

# Retries of older mail are left out, because a few of those follow every large send.
_STREAK = text(f"""
    WITH latest AS MATERIALIZED ({_LATEST_ATTEMPTS}), last_sent AS (
        SELECT max(finished_at) AS at FROM latest WHERE recipients @> '[{{"result": "sent"}}]'
    ), unsent AS (
        SELECT message_id, cause, changed_at FROM outcomes oc, last_sent
        WHERE message_id = ANY(ARRAY(
            SELECT message_id FROM latest, last_sent WHERE finished_at > coalesce(at, '-infinity')
        ))
            AND state IN ('retrying', 'failed', 'held', 'expired')
            AND cause_code IS DISTINCT FROM '{CauseCode.NOT_ALLOWED}'
            AND NOT EXISTS (SELECT FROM attempts WHERE message_id = oc.message_id AND finished_at <= at)
    )
    SELECT at AS last_sent_at, (SELECT count(*) FROM unsent) AS messages, message_id AS example, cause
    FROM last_sent LEFT JOIN (
        SELECT * FROM unsent WHERE changed_at > now() - make_interval(secs => :seconds) ORDER BY changed_at DESC LIMIT 1
    ) newest ON true
""")

COUNTS_BY_RESULT = ", ".join(f"count(*) FILTER (WHERE result = '{result}') AS {result}" for result in Result)

_LAST_MINUTE = text(f"""
    SELECT (SELECT count(*) FROM messages WHERE accepted_at > now() - interval '1 minute') AS accepted,
        {COUNTS_BY_RESULT}
    FROM attempts WHERE finished_at > now() - interval '1 minute'
""")

# IDs grow with time, so the lowest is the first to have been accepted.
_ACCEPTED_SINCE_FIRST = text("""
    SELECT count(*) FROM (
        SELECT FROM messages WHERE id >= (
            SELECT message_id FROM outcomes
            WHERE state = :state AND state <> 'sent' AND cause IS NOT DISTINCT FROM :cause
                AND changed_at > now() - interval '1 hour'
            ORDER BY message_id LIMIT 1
        ) AND accepted_at > now() - interval '1 hour'
        LIMIT :most
    ) recent
""")

# The ranking keeps each state's largest groups, so a flood of one kind cannot hide held mail.
_FAILURES = text("""
    WITH by_provider AS (
        SELECT state, cause, provider, count(*), min(changed_at), max(changed_at), min(cause_code) AS code,
            count(*) FILTER (WHERE changed_at > now() - interval '1 hour') AS fresh
        FROM outcomes WHERE state IN ('retrying', 'held', 'partial', 'failed', 'expired') GROUP BY 1, 2, 3
    ), groups AS (
        SELECT state, cause, array_remove(array_agg(provider ORDER BY provider), NULL) AS providers,
            CAST(sum(count) AS bigint) AS count, CAST(sum(fresh) AS bigint) AS last_hour, min(min), max(max),
            CAST(sum(sum(count)) OVER (PARTITION BY state) AS bigint) AS in_state,
            min(code) AS cause_code,
            row_number() OVER (PARTITION BY state ORDER BY sum(fresh) DESC, sum(count) DESC) AS rank
        FROM by_provider GROUP BY 1, 2
    )
    SELECT in_state, state, cause, cause_code, providers, count, last_hour, min AS first_at, max AS last_at
    FROM groups WHERE rank <= :most ORDER BY last_hour DESC, count DESC, cause
""")

_JUST_SENT = "result = 'sent' AND finished_at > now() - interval '1 minute'"
_RECENT_ATTEMPTS = text(f"""
    SELECT provider, count(*) FILTER (WHERE last_sent_at IS NULL OR finished_at > last_sent_at) AS unsent_in_a_row,
        (array_agg(reply ORDER BY finished_at DESC))[1] AS last_reply, max(finished_at) AS last_at,
        CAST(avg(duration_ms) FILTER (WHERE result <> 'unavailable') / 1000 AS float8) AS mean_seconds,
        CAST(coalesce(
            sum(jsonb_array_length(recipients)) FILTER (WHERE {_JUST_SENT})
                / greatest(1, extract(epoch FROM now() - min(finished_at) FILTER (WHERE {_JUST_SENT}))), 0
        ) AS float8) AS sent_per_second
    FROM (
        SELECT *, max(finished_at) FILTER (WHERE result = 'sent') OVER (PARTITION BY provider) AS last_sent_at
        FROM ({_LATEST_ATTEMPTS}) latest
    ) marked
    GROUP BY provider ORDER BY provider
""")


def destination(connection: Connection, delivery: Delivery) -> Destination:
    row = connection.execute(_DESTINATION, {"account_id": delivery.account_id, "stream": delivery.stream}).one()
    only, pinned = delivery.pinned_to or delivery.via, bool(delivery.pinned_to)
    return Destination(provider=only, pinned=pinned, identity=delivery.pinned_identity, **row._mapping)


@transaction(SEARCH)
def queues(connection: Connection) -> list[Queue]:
    return msgspec.convert(connection.execute(_QUEUES).all(), list[Queue], from_attributes=True)


@transaction(SEARCH)
def streak(connection: Connection, within_seconds: float) -> Streak:
    """Return the streak. It has an example only if one of its messages failed within that time."""
    return Streak(**connection.execute(_STREAK, {"seconds": within_seconds}).one()._mapping)


@transaction(SEARCH)
def last_minute(connection: Connection) -> Flow:
    return Flow(**connection.execute(_LAST_MINUTE).one()._mapping)


@transaction(SEARCH)
def accepted_since_first(connection: Connection, group: FailureGroup, count_up_to: int) -> int:
    """Return how many messages were accepted in the last hour, from the first of this group's recent ones on."""
    parameters = {"state": group.state, "cause": group.cause, "most": count_up_to}
    accepted: int = connection.execute(_ACCEPTED_SINCE_FIRST, parameters).scalar_one()
    return accepted


@transaction(SEARCH)
def failures(connection: Connection, max_per_state: int) -> tuple[list[FailureGroup], dict[State, int]]:
    """Return the largest groups of unsent mail, busiest first, and the total in each state."""
    rows = connection.execute(_FAILURES, {"most": max_per_state}).all()
    groups = [msgspec.convert(row, FailureGroup, from_attributes=True) for row in rows]
    return groups, {State(row.state): row.in_state for row in rows}


@transaction(SEARCH)
def recent_attempts(connection: Connection) -> list[RecentAttempts]:
    return rows_as(RecentAttempts, connection.execute(_RECENT_ATTEMPTS))
