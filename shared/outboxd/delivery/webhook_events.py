"""What a change of a delivery tells its account's endpoints. Each event is about one recipient."""

from collections.abc import Iterator, Sequence
from enum import StrEnum

from msgspec import Struct

from outboxd.delivery.model import TAKEN_BY_PROVIDER, Delivery, Recipient, RecipientState, State


class EventType(StrEnum):
    SENT = "sent"
    FAILED = "failed"
    HELD = "held"
    EXPIRED = "expired"
    DELIVERED = "delivered"
    BOUNCED = "bounced"
    COMPLAINED = "complained"


class EventData(Struct, gc=False):
    message_id: str
    notification_id: str
    state: State
    recipient: str
    recipient_state: RecipientState
    cause: str | None


_ON_REACHING = {
    RecipientState.FAILED: EventType.FAILED,
    RecipientState.SUPPRESSED: EventType.FAILED,
    RecipientState.EXPIRED: EventType.EXPIRED,
    RecipientState.DELIVERED: EventType.DELIVERED,
    RecipientState.BOUNCED: EventType.BOUNCED,
    RecipientState.COMPLAINED: EventType.COMPLAINED,
}


def events_of(delivery: Delivery, was: State, were: Sequence[Recipient]) -> Iterator[tuple[EventType, EventData]]:
    """`was` and `were` are the stored state and recipients. A new message has no recipients stored."""
    earlier = {recipient.address: recipient.state for recipient in were}
    newly_held = delivery.state is State.HELD and was is not State.HELD
    for recipient in delivery.recipients:
        before = earlier.get(recipient.address, RecipientState.PENDING)
        # A provider's event can carry a recipient straight past `sent`. Whoever waits for that still hears it.
        if recipient.state in TAKEN_BY_PROVIDER and before not in TAKEN_BY_PROVIDER:
            yield EventType.SENT, _data(delivery, recipient, None)
        if recipient.state is not before and recipient.state in _ON_REACHING:
            yield _ON_REACHING[recipient.state], _data(delivery, recipient, recipient.cause)
        if newly_held and recipient.state is RecipientState.PENDING:
            yield EventType.HELD, _data(delivery, recipient, delivery.cause)


def _data(delivery: Delivery, recipient: Recipient, cause: str | None) -> EventData:
    return EventData(
        delivery.message_id, delivery.notification_id, delivery.state, recipient.address, recipient.state, cause
    )
