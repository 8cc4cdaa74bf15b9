"""The webhooks that a change of a delivery causes. Each is about one recipient."""

from collections.abc import Iterator
from enum import StrEnum

from msgspec import Struct

from outboxd.delivery.bounces import SUPPRESSING
from outboxd.delivery.client_text import cause_for_client
from outboxd.delivery.model import ACCEPTED_BY_PROVIDER, Delivery, Recipient, RecipientState, State, StoredOutcome
from outboxd.delivery.results import CauseCode
from outboxd.runtime.ids import new_id


class WebhookType(StrEnum):
    SENT = "sent"
    FAILED = "failed"
    HELD = "held"
    EXPIRED = "expired"
    DELIVERED = "delivered"
    BOUNCED = "bounced"
    COMPLAINED = "complained"
    UNSUBSCRIBED = "unsubscribed"


class WebhookData(Struct, gc=False):
    message_id: str
    # An unsubscribe can come after the mail is pruned. Then this and the two states are None.
    notification_id: str | None
    state: State | None
    recipient: str
    recipient_state: RecipientState | None
    cause: str | None
    permanent: bool | None  # Only a bounce has it.
    suppressed: bool  # Whether this outcome suppressed the address.
    stream: str | None


class Webhook(Struct, gc=False):
    id: str
    type: WebhookType
    data: WebhookData
    account_id: int


_ON_REACHING = {
    RecipientState.FAILED: WebhookType.FAILED,
    RecipientState.SUPPRESSED: WebhookType.FAILED,
    RecipientState.EXPIRED: WebhookType.EXPIRED,
    RecipientState.DELIVERED: WebhookType.DELIVERED,
    RecipientState.BOUNCED: WebhookType.BOUNCED,
    RecipientState.COMPLAINED: WebhookType.COMPLAINED,
}


def webhooks_for(delivery: Delivery, stored: StoredOutcome | None) -> Iterator[Webhook]:
    """Yield a webhook for each way in which the delivery differs from its stored outcome."""
    earlier = {recipient.address: recipient for recipient in stored.recipients} if stored else {}
    newly_held = delivery.state is State.HELD and not (stored and stored.state is State.HELD)
    for recipient in delivery.recipients:
        if recipient.cause_code is CauseCode.NOT_ALLOWED:
            continue
        before = earlier.get(recipient.address) or Recipient(recipient.address, RecipientState.PENDING)
        # A provider's event can move a recipient straight past `sent`. That still gets its webhook.
        if recipient.state in ACCEPTED_BY_PROVIDER and before.state not in ACCEPTED_BY_PROVIDER:
            yield _webhook(WebhookType.SENT, delivery, recipient, None)
        # A second bounce is news if it proves more than the first: that it is permanent, or that there is no mailbox.
        proves_more = recipient.state is RecipientState.BOUNCED and recipient.cause_code is not before.cause_code
        if (recipient.state is not before.state or proves_more) and recipient.state in _ON_REACHING:
            cause = cause_for_client(recipient.cause, recipient.cause_code)
            yield _webhook(_ON_REACHING[recipient.state], delivery, recipient, cause)
        if newly_held and recipient.state is RecipientState.PENDING:
            yield _webhook(WebhookType.HELD, delivery, recipient, cause_for_client(delivery.cause, delivery.cause_code))


def unsubscribed_webhook(
    account_id: int, message_id: str, stream: str, address: str, delivery: Delivery | None, recipient: Recipient | None
) -> Webhook:
    data = WebhookData(
        message_id=message_id,
        notification_id=delivery.notification_id if delivery else None,
        state=delivery.state if delivery else None,
        recipient=address,
        recipient_state=recipient.state if recipient else None,
        cause="unsubscribed",
        permanent=None,
        suppressed=True,
        stream=stream,
    )
    return Webhook(new_id(), WebhookType.UNSUBSCRIBED, data, account_id)


def _webhook(kind: WebhookType, delivery: Delivery, recipient: Recipient, cause: str | None) -> Webhook:
    ids = delivery.message_id, delivery.notification_id
    permanent = recipient.cause_code is not CauseCode.SOFT_BOUNCE if kind is WebhookType.BOUNCED else None
    suppressed = kind is not WebhookType.SENT and recipient.cause_code in SUPPRESSING
    data = WebhookData(
        *ids, delivery.state, recipient.address, recipient.state, cause, permanent, suppressed, delivery.stream
    )
    return Webhook(new_id(), kind, data, delivery.account_id)
