"""Applies the changes that come with time. Any worker may run these, and several may at once."""

from sqlalchemy import Connection

from outboxd.delivery import transitions
from outboxd.delivery.backoff import Backoff
from outboxd.delivery.model import Delivery
from outboxd.delivery.transitions import RetryPolicy
from outboxd.services.save import save_deliveries
from outboxd.store.db import db_now
from outboxd.store.queue import attempts, deliveries, polling, sender_pauses

SENDER_PROBING = Backoff(base_seconds=1, cap_seconds=60)


def expire_leases(connection: Connection, lease_seconds: float, policy: RetryPolicy) -> list[Delivery]:
    """End expired leases as `unknown` attempts, and return their deliveries."""
    message_ids = polling.find_expired_leases(connection, lease_seconds)
    locked = deliveries.lock(connection, message_ids)
    # The worker may have renewed or completed while we waited for the locks.
    still_expired = polling.still_expired(connection, message_ids)
    expired, now = [one for one in locked if one.message_id in still_expired], db_now(connection)
    records = [transitions.expire_lease(one, policy, now).to_record(one.message_id) for one in expired]
    save_deliveries(connection, expired)
    attempts.record(connection, records)
    return expired


def apply_deadlines(connection: Connection) -> list[Delivery]:
    """Expire mail, and end pins whose dedupe window has passed. Return the deliveries that changed."""
    locked, now = deliveries.lock(connection, polling.find_past_deadline(connection)), db_now(connection)
    changed = [one for one in locked if one.due_at and not one.lease and transitions.apply_deadlines(one, {}, now)]
    save_deliveries(connection, changed)
    return changed


def release_probes(connection: Connection) -> int:
    """Release one mail for each sender pause whose probe is due, and all mail of lifted pauses. Return how many."""
    released = 0
    for pause in sender_pauses.lock_all(connection):
        if pause.lifted:
            released += sender_pauses.unpark(connection, pause.id, polling.MAX_ROWS_PER_STEP)
        elif pause.waited >= SENDER_PROBING.ceiling(pause.probes + 1):
            # Every other probe is the newest mail, and the rest are random, so that bad mail cannot hide good mail.
            released += sender_pauses.unpark_probe(connection, pause.id, among_newest=1000 if pause.probes % 2 else 1)
    return released
