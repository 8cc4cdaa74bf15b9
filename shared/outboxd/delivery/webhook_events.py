"""What a change of a delivery tells its account's endpoints. Each event is about one recipient."""

from collections.abc import Iterator, Sequence
from enum import StrEnum

from msgspec import Struct

from outboxd.delivery.model import ACCEPTED_BY_PROVIDER, Delivery, Recipient, RecipientState, State


class WebhookType(StrEnum):
    SENT = "sent"
    FAILED = "failed"
    HELD = "held"
    EXPIRED = "expired"
    DELIVERED = "delivered"
    BOUNCED = "bounced"
    COMPLAINED = "complained"


class WebhookData(Struct, gc=False):
    message_id: str
    notification_id: str
    state: State
    recipient: str
    recipient_state: RecipientState
    cause: str | None


_ON_REACHING = {
    RecipientState.FAILED: WebhookType.FAILED,
    RecipientState.SUPPRESSED: WebhookType.FAILED,
    RecipientState.EXPIRED: WebhookType.EXPIRED,
    RecipientState.DELIVERED: WebhookType.DELIVERED,
    RecipientState.BOUNCED: WebhookType.BOUNCED,
    RecipientState.COMPLAINED: WebhookType.COMPLAINED,
}


def events_of(delivery: Delivery, was: State, were: Sequence[Recipient]) -> Iterator[tuple[WebhookType, WebhookData]]:
    """`was` and `were` are the stored state and recipients. A new message has no recipients stored."""
    earlier = {recipient.address: recipient.state for recipient in were}
    newly_held = delivery.state is State.HELD and was is not State.HELD
    for recipient in delivery.recipients:
        before = earlier.get(recipient.address, RecipientState.PENDING)
        # A provider's event can carry a recipient straight past `sent`. Whoever waits for that still hears it.
        if recipient.state in ACCEPTED_BY_PROVIDER and before not in ACCEPTED_BY_PROVIDER:
            yield WebhookType.SENT, _data(delivery, recipient, None)
        if recipient.state is not before and recipient.state in _ON_REACHING:
            yield _ON_REACHING[recipient.state], _data(delivery, recipient, recipient.cause)
        if newly_held and recipient.state is RecipientState.PENDING:
            yield WebhookType.HELD, _data(delivery, recipient, delivery.cause)


def _data(delivery: Delivery, recipient: Recipient, cause: str | None) -> WebhookData:
    return WebhookData(
        delivery.message_id, delivery.notification_id, delivery.state, recipient.address, recipient.state, cause
    )
