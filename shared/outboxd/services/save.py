"""The last step of every use case that changes a message's state."""

from collections.abc import Sequence

from sqlalchemy import Connection

from outboxd.delivery.attempts import AttemptRecord
from outboxd.delivery.model import Delivery
from outboxd.delivery.transitions import must_erase, must_erase_at_expiry
from outboxd.delivery.webhook_events import webhooks_for
from outboxd.store.queue import deliveries, erasures
from outboxd.store.webhooks import webhook_queue


def save_deliveries(connection: Connection, changed: Sequence[Delivery], ended: Sequence[AttemptRecord] = ()) -> None:
    """Write locked deliveries and the attempts that changed them. Queue webhooks, and erase finished sensitive mail."""
    if subscribed := {delivery.message_id: delivery for delivery in changed if delivery.has_webhooks}:
        before = deliveries.stored_outcomes(connection, list(subscribed))
        webhook_queue.add(
            connection,
            [hook for key, delivery in subscribed.items() for hook in webhooks_for(delivery, before.get(key))],
        )
    deliveries.update(connection, changed, ended)
    deliveries.erase(connection, [delivery.message_id for delivery in changed if must_erase(delivery)])
    erasures.schedule(connection, [delivery.message_id for delivery in changed if must_erase_at_expiry(delivery)])
