"""A sender takes a message back: cancels it, or erases it."""

from sqlalchemy import Connection, text

from outboxd.auth.principal import Principal
from outboxd.delivery import actions
from outboxd.delivery.model import Delivery, State
from outboxd.errors import NotFound, WrongState
from outboxd.store import audit
from outboxd.store.queue import deliveries

_IS_OWN = text("SELECT scope_id = :scope_id FROM messages WHERE id = CAST(:id AS uuid)")


def cancel(connection: Connection, principal: Principal, message_id: str) -> None:
    """Cancelling twice is the same as once, so this too is safe to retry."""
    delivery = _lock_own(connection, principal, message_id)
    if delivery.cancelled_by == "sender":
        return
    # Over an operator's cancel, the sender's means that it can no longer be replayed.
    if delivery.state is not State.CANCELLED and (reason := actions.why_not_cancel(delivery)):
        raise WrongState(f"This message cannot be cancelled: {reason}.")
    _cancel(connection, principal, delivery)


def erase(connection: Connection, principal: Principal, message_id: str) -> None:
    """The receipt stays, so a late retry replays it and creates nothing."""
    delivery = _lock_own(connection, principal, message_id)
    if delivery.lease:
        raise WrongState("This message is being sent now. Delete it once that attempt has ended.", retry_after=1)
    if delivery.pending():
        _cancel(connection, principal, delivery)
    if not delivery.erased:
        deliveries.erase(connection, [message_id])
        audit.record(connection, principal.actor, "erase", message_ids=[message_id])


def _lock_own(connection: Connection, principal: Principal, message_id: str) -> Delivery:
    if connection.scalar(_IS_OWN, {"id": message_id, "scope_id": principal.scope_id}):
        for delivery in deliveries.lock(connection, [message_id]):
            return delivery
    raise NotFound("No such message.")


def _cancel(connection: Connection, principal: Principal, delivery: Delivery) -> None:
    actions.cancel(delivery, "sender")
    deliveries.save(connection, [delivery])
    audit.record(connection, principal.actor, "cancel", message_ids=[delivery.message_id])
