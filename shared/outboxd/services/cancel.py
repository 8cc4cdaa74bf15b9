"""Lets a client cancel or erase one of its own messages. Both are safe to repeat."""

from sqlalchemy import Connection

from outboxd.auth.principal import Principal
from outboxd.delivery import actions
from outboxd.delivery.model import Delivery, State
from outboxd.errors import NotFound, WrongState
from outboxd.services.authenticate import authorize
from outboxd.services.history import client_view
from outboxd.services.save import save_deliveries
from outboxd.store import audit
from outboxd.store.queue import deliveries
from outboxd.store.reports import messages
from outboxd.store.reports.messages import MessageView


def cancel(connection: Connection, secret_hash: bytes, message_id: str) -> MessageView:
    """Cancel the message for good, and return it. If an operator cancelled it first, it can no longer be replayed."""
    principal, delivery = _lock_own(connection, secret_hash, message_id)
    if delivery.cancelled_by != "sender":
        if delivery.state is not State.CANCELLED and (reason := actions.why_not_cancel(delivery)):
            raise WrongState(f"This message cannot be cancelled: {reason}.")
        _cancel(connection, principal.actor, delivery)
    return client_view(connection, message_id, principal.scope_id)


def erase(connection: Connection, secret_hash: bytes, message_id: str) -> None:
    """Cancel the message if it is unfinished, and erase its content. The receipt stays, so a retry creates nothing."""
    principal, delivery = _lock_own(connection, secret_hash, message_id)
    if delivery.lease:
        raise WrongState("This message is being sent now. Delete it once that attempt has ended.", retry_after=1)
    if delivery.pending():
        _cancel(connection, principal.actor, delivery)
    if not delivery.erased:
        deliveries.erase(connection, [message_id])
        audit.record(connection, principal.actor, "erase", message_ids=[message_id])


def _lock_own(connection: Connection, secret_hash: bytes, message_id: str) -> tuple[Principal, Delivery]:
    principal = authorize(connection, secret_hash)
    if messages.is_in_scope(connection, message_id, principal.scope_id):
        for delivery in deliveries.lock(connection, [message_id]):
            return principal, delivery
    raise NotFound("No such message.")


def _cancel(connection: Connection, actor: str, delivery: Delivery) -> None:
    actions.cancel(delivery, "sender")
    save_deliveries(connection, [delivery])
    audit.record(connection, actor, "cancel", message_ids=[delivery.message_id])
