"""Moves the outbox along as time passes. Any worker may do any of this, and several may at once."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, text

from outboxd.delivery import transitions
from outboxd.delivery.model import Delivery
from outboxd.delivery.transitions import RetryPolicy
from outboxd.store.queue import deliveries, providers
from outboxd.store.queue.claims import Partition

MAX_ROWS_PER_STEP = 2000


class PollResult(NamedTuple):
    promoted: int
    partitions: list[Partition]  # Those that have ready rows.
    closed_providers: list[str]
    next_due_in: float | None
    has_expired_leases: bool
    has_rows_to_review: bool
    has_sender_pauses: bool


# After a restart of the server, holders get one lease to settle what they sent while it was away.
_LAPSED = """
    status = 'leased' AND lease_until < now()
    AND pg_postmaster_start_time() < now() - make_interval(secs => :lease_seconds)
"""
_TO_REVIEW = "review_at <= now() AND claim_token IS NULL"

_POLL = text(f"""
    WITH promoted AS (
        UPDATE outbox SET status = 'ready' WHERE message_id = ANY(ARRAY(
            SELECT message_id FROM outbox WHERE status = 'waiting' AND due_at <= now()
            ORDER BY due_at LIMIT {MAX_ROWS_PER_STEP} FOR UPDATE SKIP LOCKED
        ))
        RETURNING pinned_to, solo
    )
    SELECT
        (SELECT count(*) FROM promoted),
        (
            SELECT coalesce(json_agg(json_build_array(pin, alone)), '[]')
            FROM unnest(array_append(CAST(:providers AS text[]), '')) pin, unnest(ARRAY[false, true]) alone
            WHERE (pin, alone) IN (SELECT * FROM promoted) OR (
                SELECT true FROM outbox WHERE status = 'ready' AND pinned_to = pin AND solo = alone
                ORDER BY account_id LIMIT 1
            )
        ),
        ARRAY(SELECT name FROM providers WHERE {providers.CLOSED}),
        (
            SELECT CAST(extract(epoch FROM min(due_at) - now()) AS float8)
            FROM outbox WHERE status = 'waiting' AND due_at > now()
        ),
        (SELECT true FROM outbox WHERE {_LAPSED} ORDER BY lease_until LIMIT 1) IS NOT NULL,
        (SELECT true FROM outbox WHERE {_TO_REVIEW} ORDER BY review_at LIMIT 1) IS NOT NULL,
        EXISTS (SELECT FROM sender_pauses)
""")

_FIND_LAPSED = text(f"SELECT message_id FROM outbox WHERE {_LAPSED} ORDER BY lease_until LIMIT {MAX_ROWS_PER_STEP}")
_STILL_LAPSED = text(
    "SELECT message_id FROM outbox WHERE message_id = ANY(CAST(:ids AS uuid[])) AND lease_until < now()"
)
_FIND_TO_REVIEW = text(f"SELECT message_id FROM outbox WHERE {_TO_REVIEW} ORDER BY review_at LIMIT {MAX_ROWS_PER_STEP}")


def poll(connection: Connection, provider_names: Sequence[str], lease_seconds: float) -> PollResult:
    """Makes due rows ready and says what else needs doing, in one statement: it is all that an idle worker runs."""
    parameters = {"providers": provider_names, "lease_seconds": lease_seconds}
    promoted, partitions, *rest = connection.execute(_POLL, parameters).one()
    return PollResult(promoted, [Partition(*partition) for partition in partitions], *rest)


def expire_leases(connection: Connection, lease_seconds: float, policy: RetryPolicy) -> list[Delivery]:
    """Ends lapsed leases as `unknown` attempts, and returns their deliveries."""
    message_ids = connection.scalars(_FIND_LAPSED, {"lease_seconds": lease_seconds}).all()
    locked = deliveries.lock(connection, message_ids)
    # The holder may have renewed or settled while we waited for the locks.
    still_lapsed = set(connection.scalars(_STILL_LAPSED, {"ids": message_ids}))
    lapsed = [delivery for delivery in locked if delivery.message_id in still_lapsed]
    now = deliveries.now(connection)
    attempts = [transitions.expire_lease(delivery, policy, now).to_record(delivery.message_id) for delivery in lapsed]
    deliveries.save(connection, lapsed)
    deliveries.record(connection, attempts)
    return lapsed


def apply_deadlines(connection: Connection) -> list[Delivery]:
    """Expires mail, and ends pins whose dedupe window has passed. Returns the deliveries that changed."""
    locked = deliveries.lock(connection, connection.scalars(_FIND_TO_REVIEW).all())
    now = deliveries.now(connection)
    waiting = [delivery for delivery in locked if delivery.due_at and not delivery.lease]
    changed = [delivery for delivery in waiting if transitions.apply_deadlines(delivery, {}, now)]
    deliveries.save(connection, changed)
    return changed
