"""Applies the changes that come with time. Any worker may run these, and several may at once."""

from collections.abc import Sequence

from sqlalchemy import Connection

from outboxd.delivery import transitions
from outboxd.delivery.model import Delivery
from outboxd.delivery.transitions import RetryPolicy
from outboxd.services.save import save_deliveries
from outboxd.store.db import db_now
from outboxd.store.queue import deliveries, polling


def expire_leases(connection: Connection, lease_seconds: float, policy: RetryPolicy) -> list[Delivery]:
    """End the leases of workers that are gone, and return their deliveries."""
    message_ids = polling.find_expired_leases(connection, lease_seconds)
    locked = deliveries.lock_readable(connection, message_ids)
    # The worker may have renewed or completed while we waited for the locks.
    still_expired = polling.still_expired(connection, message_ids)
    expired, now = [one for one in locked if one.message_id in still_expired], db_now(connection)
    ended = [(one, transitions.expire_lease(one, policy, now)) for one in expired]
    save_deliveries(connection, expired, [attempt.to_record(one.message_id) for one, attempt in ended if attempt])
    return expired


def apply_deadlines(connection: Connection, policy: RetryPolicy) -> list[Delivery]:
    """Expire mail, give up on parked mail, and end pins whose window has passed. Return the deliveries looked at."""
    locked, now = deliveries.lock_readable(connection, polling.find_past_deadline(connection)), db_now(connection)
    waiting = [delivery for delivery in locked if delivery.due_at and not delivery.lease]
    for delivery in waiting:
        transitions.apply_deadlines(delivery, {}, policy, now)
    save_deliveries(connection, waiting)
    return waiting


def hold_unreadable(connection: Connection, message_ids: Sequence[str]) -> None:
    """Hold claimed rows that cannot be decoded, so that a person sees them and no worker claims them again."""
    deliveries.lock_readable(connection, message_ids)
