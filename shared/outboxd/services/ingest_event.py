"""Takes in providers' events: deliveries, bounces, complaints and unsubscribes."""

import hashlib

from sqlalchemy import Connection

from outboxd.auth.unsubscribe_tokens import Subscription
from outboxd.delivery import after_erasure, provider_events
from outboxd.delivery.bounces import SUPPRESSING
from outboxd.delivery.model import Delivery, Recipient
from outboxd.delivery.provider_events import ProviderEvent
from outboxd.delivery.results import CauseCode
from outboxd.errors import Unauthorized
from outboxd.services.save import save_deliveries
from outboxd.services.unsubscribe import unsubscribe
from outboxd.store import audit, event_replies, event_signatures, suppressions
from outboxd.store.db import db_now, to_json
from outboxd.store.queue import deliveries
from outboxd.store.reports import event_targets
from outboxd.store.reports.event_targets import EventIds
from outboxd.store.suppressions import NewSuppression


def receive(connection: Connection, provider: str, *events: ProviderEvent) -> list[str]:
    """Apply events, and return the message ID of each that is about mail tried at this provider.

    A repeat writes nothing.
    """
    targets = event_targets.find(
        connection, provider, [EventIds(event.notification_id, event.provider_message_id) for event in events]
    )
    if not (message_ids := list({message_id for message_id in targets if message_id})):
        return []
    locked = {delivery.message_id: delivery for delivery in deliveries.lock(connection, message_ids)}
    attempted, now = event_targets.attempted(connection, provider, message_ids), db_now(connection)
    matched, blocked = [], []
    unsaved: dict[str, Delivery] = {}
    for message_id, event in zip(targets, events, strict=True):
        if not (message_id and (delivery := locked.get(message_id))):
            continue
        # History has a placeholder for an erased person. A suppression needs their address, and stores its hash.
        given = {after_erasure.stored_address(delivery, one.address): one.address for one in event.updates}
        event = after_erasure.late_event(delivery, event)
        event = provider_events.only_attempted(delivery, provider, event, attempted.get(message_id, []))
        if not event.updates:
            continue
        matched.append(message_id)
        _unsubscribe(connection, provider, delivery, event, given)
        if message_id in unsaved:  # Save the earlier event first, so that each gets its own webhooks.
            save_deliveries(connection, list(unsaved.values()))
            unsaved.clear()
        if changed := provider_events.apply(delivery, provider, event, now):
            unsaved[message_id] = delivery
            _record(connection, provider, message_id, event, changed)
            blocked += [_suppression(delivery, one, given) for one in changed if one.cause_code in SUPPRESSING]
    save_deliveries(connection, list(unsaved.values()))
    suppressions.add(connection, blocked)
    return matched


def _unsubscribe(
    connection: Connection, provider: str, delivery: Delivery, event: ProviderEvent, given: dict[str, str]
) -> None:
    """Follow an unsubscribe at the provider. Without a stream it would stop password resets too, so it is ignored."""
    for update in event.updates:
        if update.cause_code is CauseCode.UNSUBSCRIBED and delivery.stream:
            subscription = Subscription(
                delivery.account_id, delivery.stream, given[update.address], delivery.message_id
            )
            unsubscribe(connection, f"provider:{provider}", subscription, delivery)


def _suppression(delivery: Delivery, recipient: Recipient, given: dict[str, str]) -> NewSuppression:
    """A complaint stops the mail's stream, if it has one. A missing mailbox stops all of the account's mail."""
    code = recipient.cause_code
    stream = delivery.stream if code is CauseCode.COMPLAINT else None
    address = given.get(recipient.address, recipient.address)
    return NewSuppression(delivery.account_id, address, str(recipient.cause), code, delivery.message_id, stream)


def _record(
    connection: Connection, provider: str, message_id: str, event: ProviderEvent, changed: list[Recipient]
) -> None:
    reason = next((one.cause for one in changed if one.cause), None)
    detail = {"recipients": {one.address: one.state for one in changed}}
    audit.record(connection, f"provider:{provider}", "event", reason, detail, [message_id])
    said = {update.address.lower(): update.reply for update in event.updates}
    replies = {one.address: reply for one in changed if (reply := said.get(one.address.lower()))}
    event_replies.save(connection, message_id, replies)


def bind_signature(connection: Connection, signature: str, events: list[ProviderEvent]) -> None:
    """Tie a signature that does not cover its event to the first event that has it. Refuse it with any other."""
    digest = hashlib.sha256(to_json(events).encode()).digest()
    if event_signatures.first_use(connection, signature, digest) != digest:
        raise Unauthorized("This signature has already come with another event.")


def keep_confirmation(connection: Connection, provider: str, link: str) -> None:
    """Store the link that confirms an Amazon SNS subscription, for an operator to open."""
    audit.record(
        connection, f"provider:{provider}", audit.SNS_CONFIRMATION, detail={"provider": provider, "link": link}
    )
