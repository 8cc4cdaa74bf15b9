"""Applies providers' events to the messages that they are about."""

from datetime import datetime

from msgspec import Struct
from sqlalchemy import Connection, text

from outboxd.delivery import provider_events
from outboxd.delivery.provider_events import ProviderEvent
from outboxd.store import audit, suppressions
from outboxd.store.queue import deliveries
from outboxd.store.suppressions import NewSuppression

CONFIRMATION = "events.confirmation"


class SnsConfirmation(Struct):
    """Amazon SNS sends nothing more until someone opens the link."""

    provider: str
    at: datetime
    link: str


_BY_TAG = text("SELECT id FROM messages WHERE notification_id = CAST(:notification_id AS uuid)")
_BY_PROVIDERS_ID = text("SELECT message_id FROM attempts WHERE provider_message_id = :id AND provider = :provider")

# Amazon's links last two days.
_CONFIRMATIONS = text(f"""
    SELECT detail->>'provider', at, detail->>'link' FROM audit
    WHERE message_id IS NULL AND action = '{CONFIRMATION}' AND at > now() - interval '2 days' ORDER BY id DESC
""")


def receive(connection: Connection, provider: str, event: ProviderEvent) -> str | None:
    """Returns the message's ID, or None if the mail is not ours or its history is gone. A repeat writes nothing."""
    if event.notification_id:
        message_id = connection.scalar(_BY_TAG, {"notification_id": event.notification_id})
    else:
        message_id = connection.scalar(_BY_PROVIDERS_ID, {"id": event.provider_message_id, "provider": provider})
    if not (message_id and (locked := deliveries.lock(connection, [message_id]))):
        return None
    [delivery] = locked
    if changed := provider_events.apply(delivery, provider, event, deliveries.now(connection)):
        deliveries.save(connection, [delivery])
        barred = filter(provider_events.must_suppress, changed)
        suppressions.add(
            connection, [NewSuppression(delivery.account_id, one.address, str(one.cause), message_id) for one in barred]
        )
        audit.record(
            connection,
            f"provider:{provider}",
            "event",
            reason=next((one.cause for one in changed if one.cause), None),
            detail={"recipients": {one.address: one.state for one in changed}},
            message_ids=[message_id],
        )
    return delivery.message_id


def keep_confirmation(connection: Connection, provider: str, link: str) -> None:
    audit.record(connection, f"provider:{provider}", CONFIRMATION, detail={"provider": provider, "link": link})


def confirmations(connection: Connection) -> list[SnsConfirmation]:
    """Newest first. Run it in the SEARCHING mode."""
    return [SnsConfirmation(*row) for row in connection.execute(_CONFIRMATIONS)]
