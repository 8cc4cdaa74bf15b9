"""Takes in providers' events: deliveries, bounces and complaints."""

from sqlalchemy import Connection

from outboxd.delivery import provider_events
from outboxd.delivery.provider_events import ProviderEvent
from outboxd.services.save import save_deliveries
from outboxd.store import audit, suppressions
from outboxd.store.db import db_now
from outboxd.store.queue import deliveries
from outboxd.store.reports import references
from outboxd.store.suppressions import NewSuppression


def receive(connection: Connection, provider: str, event: ProviderEvent) -> str | None:
    """Apply an event, and return its message's ID, or None if we have no such message. A repeat writes nothing."""
    message_id = references.find_for_event(connection, provider, event.notification_id, event.provider_message_id)
    if not (message_id and (locked := deliveries.lock(connection, [message_id]))):
        return None
    [delivery] = locked
    if changed := provider_events.apply(delivery, provider, event, db_now(connection)):
        save_deliveries(connection, [delivery])
        blocked = [
            NewSuppression(delivery.account_id, one.address, str(one.cause), one.cause_code, message_id)
            for one in changed
            if one.cause_code in provider_events.SUPPRESSING
        ]
        suppressions.add(connection, blocked)
        reason = next((one.cause for one in changed if one.cause), None)
        detail = {"recipients": {one.address: one.state for one in changed}}
        audit.record(connection, f"provider:{provider}", "event", reason, detail, [message_id])
    return message_id


def keep_confirmation(connection: Connection, provider: str, link: str) -> None:
    """Store the link that confirms an Amazon SNS subscription, for an operator to open."""
    audit.record(
        connection, f"provider:{provider}", audit.SNS_CONFIRMATION, detail={"provider": provider, "link": link}
    )
