"""Counts across all mail."""

from datetime import datetime
from typing import NamedTuple

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, text

from outboxd.delivery.model import State
from outboxd.delivery.results import Result
from outboxd.store.db import SEARCH, rows_as, transaction
from outboxd.store.queue.claims import ONLY_PROVIDER


class Queue(NamedTuple):
    """The outbox rows of one account, or those of them that one breaker has parked."""

    account_id: int
    parked_by: int | None
    size: int
    due: int
    sending: int
    oldest_due_seconds: float | None


class Destination(NamedTuple):
    """Where some waiting mail may go."""

    provider: str  # The only one, because of a pin or a replay's --via.
    pinned: bool
    identity: str | None
    route: list[str]  # Otherwise its account's route. Empty for the default.
    account: str
    size: int = 1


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


class RecentAttempts(NamedTuple):
    """A provider's share of the latest attempts."""

    provider: str
    unsent_in_a_row: int
    last_reply: str
    last_at: datetime
    mean_seconds: float | None


# An expired lease counts as due: with no worker left, nothing else would ever show it.
_DUE = "CASE status WHEN 'leased' THEN lease_until < now() WHEN 'waiting' THEN due_at <= now() ELSE true END"

_QUEUES = text(f"""
    SELECT account_id, CASE status WHEN 'parked' THEN parked_by END AS parked_by, count(*) AS size,
        count(*) FILTER (WHERE {_DUE}) AS due, count(*) FILTER (WHERE lease_until >= now()) AS sending,
        CAST(extract(epoch FROM now() - min(least(due_at, now())) FILTER (WHERE {_DUE})) AS float8)
            AS oldest_due_seconds
    FROM outbox GROUP BY 1, 2
""")

_DESTINATIONS = text(f"""
    SELECT provider, pinned, identity, route, name AS account, size FROM (
        SELECT {ONLY_PROVIDER} AS provider, pinned_to <> '' AS pinned, pinned_identity AS identity, account_id,
            count(*) AS size
        FROM outbox GROUP BY 1, 2, 3, 4
    ) waiting JOIN accounts ON id = account_id
    ORDER BY size DESC
""")

COUNTS_BY_RESULT = ", ".join(f"count(*) FILTER (WHERE result = '{result}') AS {result}" for result in Result)

_LAST_MINUTE = text(f"""
    SELECT (SELECT count(*) FROM messages WHERE accepted_at > now() - interval '1 minute') AS accepted,
        {COUNTS_BY_RESULT}
    FROM attempts WHERE finished_at > now() - interval '1 minute'
""")

_ACCEPTED_LAST_HOUR = text("""
    SELECT count(*) FROM (SELECT FROM messages WHERE accepted_at > now() - interval '1 hour' LIMIT :most) recent
""")

# The ranking keeps each state's largest groups, so a flood of one kind cannot hide held mail.
_FAILURES = text("""
    WITH by_provider AS (
        SELECT state, cause, provider, count(*), min(changed_at), max(changed_at),
            count(*) FILTER (WHERE changed_at > now() - interval '1 hour') AS fresh
        FROM outcomes WHERE state IN ('retrying', 'held', 'partial', 'failed', 'expired') GROUP BY 1, 2, 3
    ), groups AS (
        SELECT state, cause, array_remove(array_agg(provider ORDER BY provider), NULL) AS providers,
            CAST(sum(count) AS bigint) AS count, CAST(sum(fresh) AS bigint) AS last_hour, min(min), max(max),
            CAST(sum(sum(count)) OVER (PARTITION BY state) AS bigint) AS in_state,
            row_number() OVER (PARTITION BY state ORDER BY sum(fresh) DESC, sum(count) DESC) AS rank
        FROM by_provider GROUP BY 1, 2
    )
    SELECT in_state, state, cause, providers, count, last_hour, min AS first_at, max AS last_at
    FROM groups WHERE rank <= :most ORDER BY last_hour DESC, count DESC, cause
""")

_RECENT_ATTEMPTS = text("""
    SELECT provider, count(*) FILTER (WHERE last_sent_at IS NULL OR finished_at > last_sent_at) AS unsent_in_a_row,
        (array_agg(reply ORDER BY finished_at DESC))[1] AS last_reply, max(finished_at) AS last_at,
        CAST(avg(duration_ms) FILTER (WHERE result <> 'unavailable') / 1000 AS float8) AS mean_seconds
    FROM (
        SELECT *, max(finished_at) FILTER (WHERE result = 'sent') OVER (PARTITION BY provider) AS last_sent_at
        FROM (SELECT * FROM attempts ORDER BY finished_at DESC LIMIT 1000) latest
    ) marked
    GROUP BY provider ORDER BY provider
""")


@transaction(SEARCH)
def queues(connection: Connection) -> list[Queue]:
    return rows_as(Queue, connection.execute(_QUEUES))


@transaction(SEARCH)
def destinations(connection: Connection) -> list[Destination]:
    return rows_as(Destination, connection.execute(_DESTINATIONS))


@transaction(SEARCH)
def last_minute(connection: Connection) -> Flow:
    return Flow(**connection.execute(_LAST_MINUTE).one()._mapping)


@transaction(SEARCH)
def accepted_last_hour(connection: Connection, count_up_to: int) -> int:
    accepted: int = connection.execute(_ACCEPTED_LAST_HOUR, {"most": count_up_to}).scalar_one()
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
