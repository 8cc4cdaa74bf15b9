"""Keeps the shared circuit breakers up to date."""

from collections.abc import Collection, Iterable, Sequence

from sqlalchemy import Connection

from outboxd.delivery.breaker import MEMORY_SECONDS, BreakerKey, CircuitBreaker, Failure
from outboxd.delivery.evidence import Breakers
from outboxd.store.db import db_now
from outboxd.store.queue import breakers, retries
from outboxd.store.queue.breakers import BreakerRow, BreakerUpdate


class LockedBreakers:
    """The breakers of some senders, locked for one transaction.

    A success counts only in a breaker that exists, so healthy senders cost no writes. It waits for the lock only if
    that breaker is in need of successes, so busy workers do not queue behind one another.
    """

    def __init__(self, connection: Connection, failing: Iterable[BreakerKey], passing: Iterable[BreakerKey]) -> None:
        needed = {key for sender in failing for key in sender.with_parents()}
        optional = {key for sender in passing for key in sender.with_parents()} - needed
        existing = breakers.find(connection, optional)
        needed |= {row.key for row in existing if row.state.needs_successes}
        optional = {row.key for row in existing} - needed
        self.rows = breakers.lock_or_add(connection, needed) + breakers.lock_if_free(connection, optional)
        self._states = {row.key: row.state for row in self.rows}

    def of(self, sender: BreakerKey) -> Breakers:
        return Breakers(*[self._states.get(key) or CircuitBreaker() for key in sender.with_parents()])


def save(connection: Connection, rows: Collection[BreakerRow], failover_seconds: float) -> None:
    """Write locked breakers, each with the time at which `review` must next look at it."""
    updates = []
    for row in rows:
        state = row.state
        review_at = 0 if state.wake else state.deadline(failover_seconds) or state.last_failure_at + MEMORY_SECONDS
        updates.append(BreakerUpdate(row.id, state, state.is_open or state.allowance is not None, review_at))
    breakers.save(connection, updates)


def record_stalls(
    connection: Connection, stalls: Sequence[tuple[BreakerKey, Failure]], failover_seconds: float
) -> list[BreakerRow]:
    """Count sends that have made no progress as failures. Return the breakers that this touched."""
    locked = LockedBreakers(connection, [sender for sender, _ in stalls], [])
    for sender, failure in stalls:
        locked.of(sender).record_failure(failure, sender.account_id, sender.sender, failover_seconds)
    save(connection, locked.rows, failover_seconds)
    return locked.rows


def review(connection: Connection, failover_seconds: float) -> list[BreakerRow]:
    """Apply the timers of the breakers that are due, wake their retries, and delete those long without a failure."""
    rows, now, forgotten = breakers.lock_due(connection), db_now(connection).timestamp(), []
    for row in rows:
        state = row.state
        state.tick(now, failover_seconds)
        if state.wake:
            if retries.wake(connection, row.account_id, *state.wake) < retries.MAX_ROWS_PER_STEP:
                state.wake = None
        elif not state.is_open and now >= state.last_failure_at + MEMORY_SECONDS:
            forgotten.append(row.id)
    save(connection, rows, failover_seconds)
    breakers.delete(connection, forgotten)
    return rows


def reset(connection: Connection, provider: str) -> bool:
    """Close all of a provider's breakers. Return whether any was open."""
    rows, now = breakers.lock_of_provider(connection, provider), db_now(connection).timestamp()
    was_open = any(row.state.is_open for row in rows)
    for row in rows:
        row.state.reset(now)
    breakers.save(connection, [BreakerUpdate(row.id, row.state, False, now) for row in rows])
    return was_open
