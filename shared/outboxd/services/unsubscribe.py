"""Takes a person out of a stream, when they ask through its link or a provider says that they have."""

from sqlalchemy import Connection

from outboxd.auth import unsubscribe_tokens
from outboxd.auth.unsubscribe_tokens import Subscription
from outboxd.delivery.model import Delivery
from outboxd.delivery.results import CauseCode
from outboxd.delivery.webhook_events import unsubscribed_webhook
from outboxd.errors import NotFound
from outboxd.store import audit, erased_addresses, suppressions
from outboxd.store.identity import accounts
from outboxd.store.queue import deliveries
from outboxd.store.suppressions import NewSuppression
from outboxd.store.webhooks import webhook_queue


def read_link(connection: Connection, token: str) -> Subscription:
    account_id = unsubscribe_tokens.account_of(token)
    namespace = accounts.namespace_of(connection, account_id) if account_id else None
    if subscription := namespace and unsubscribe_tokens.unseal(token, namespace):
        return subscription
    raise NotFound("This is not an unsubscribe link.")


def follow_link(connection: Connection, token: str) -> Subscription:
    subscription = read_link(connection, token)
    erased_addresses.lock(connection, subscription.address)
    delivery = next(iter(deliveries.load(connection, [subscription.message_id])), None)
    unsubscribe(connection, "recipient", subscription, delivery)
    return subscription


def unsubscribe(connection: Connection, actor: str, subscription: Subscription, delivery: Delivery | None) -> None:
    """Suppress the address in its stream. `delivery` is None once the mail is pruned. A repeat writes nothing."""
    account_id, stream, address, message_id = subscription
    entry = NewSuppression(account_id, address, "unsubscribed", CauseCode.UNSUBSCRIBED, message_id, stream)
    if not (added := suppressions.add(connection, [entry])):
        return
    # The stored form is a hash if the person was erased. Then only a mail that still names them may be quoted.
    recipient = (
        next((one for one in delivery.recipients if one.address.lower() == address.lower()), None) if delivery else None
    )
    shown = recipient.address if recipient else added[0] if erased_addresses.is_hash(added[0]) else address
    webhook_queue.add(connection, [unsubscribed_webhook(account_id, message_id, stream, shown, delivery, recipient)])
    detail = {"account_id": account_id, "address": added[0], "stream": stream}
    audit.record(connection, actor, "unsubscribe", detail=detail, message_ids=[message_id if delivery else None])
