"""What people may do to a delivery: cancel, replay and resolve it. No I/O, and no clock of its own."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

from outboxd.delivery import transitions
from outboxd.delivery.model import (
    ACCEPTED_BY_PROVIDER,
    IN_OUTBOX,
    Canceller,
    Delivery,
    Priority,
    Recipient,
    RecipientState,
    State,
)


class Risk(StrEnum):
    """Whether a replay can put a second copy in someone's mailbox."""

    NEVER_SENT = "never_sent"
    COVERED = "covered"
    MAY_DUPLICATE = "may_duplicate"


def why_not_cancel(delivery: Delivery) -> str | None:
    if delivery.lease:
        return "it is being sent now"
    if not delivery.pending():
        return f"its state is {delivery.state}"
    return None


def cancel(delivery: Delivery, by: Canceller) -> None:
    """Doubts stay: cancelling does not call back what may have gone."""
    delivery.cancelled_by = by
    cause = "cancelled by its sender" if by == "sender" else "cancelled by an operator"
    transitions.close_pending(delivery, RecipientState.CANCELLED, cause)
    transitions.derive_state(delivery)


def why_not_replay(delivery: Delivery, now: datetime) -> str | None:
    if delivery.lease:
        return "it is being sent now"
    if delivery.state is State.SENT:
        return "it was sent"
    if delivery.state is State.EXPIRED or (delivery.expires_at and delivery.expires_at <= now):
        return "it has expired"
    if delivery.cancelled_by == "sender":
        return "its sender cancelled it"
    if delivery.erased:
        return "its content was erased"
    return None


def replay_risk(delivery: Delivery, now: datetime) -> tuple[Risk, datetime | None]:
    """The risk and, if it is covered, until when."""
    doubts = [(provider, doubt) for recipient in _owed(delivery) for provider, doubt in recipient.doubts.items()]
    if not doubts:
        return Risk.NEVER_SENT, None
    # One retry goes to one provider under one key, so it is covered only if every doubt is that same one.
    provider, doubt = doubts[0]
    if len(set(doubts)) == 1 and doubt.is_covered(now) and delivery.can_repeat(provider, doubt, _owed(delivery)):
        return Risk.COVERED, doubt.covered_until
    return Risk.MAY_DUPLICATE, None


def replay(delivery: Delivery, due_at: datetime, now: datetime) -> None:
    """Queues the recipients still owed, behind new mail, with a fresh retry budget."""
    for recipient in _owed(delivery):
        if recipient.state is not RecipientState.PENDING:
            recipient.state, recipient.cause = RecipientState.PENDING, None
    if delivery.state not in IN_OUTBOX:
        delivery.state, delivery.cause = State.QUEUED, None
    delivery.priority, delivery.due_at, delivery.cancelled_by = Priority.LOW, due_at, None
    delivery.deferrals, delivery.first_deferred_at, delivery.unknowns = 0, None, 0
    delivery.expired_leases, delivery.isolated, delivery.parked = 0, False, False
    # A pin whose window has passed would hold the mail again at its next review.
    goes_at = max(due_at, now)
    if not (delivery.pinned_until and delivery.pinned_until > goes_at):
        delivery.pinned_to, delivery.pinned_until = "", None
        transitions.pin(delivery, goes_at)


def why_not_resolve(delivery: Delivery) -> str | None:
    return None if delivery.state is State.HELD else "it is not held"


def resolve(delivery: Delivery, finding: Literal["sent", "failed"]) -> None:
    """A person has found out what happened. A recipient who was never in doubt was not sent it, either way."""
    for recipient in delivery.pending():
        if finding == "sent" and recipient.doubts:
            recipient.state, recipient.cause = RecipientState.SENT, None
        else:
            recipient.state, recipient.cause = RecipientState.FAILED, "an operator found that it was not sent"
        recipient.doubts = {}
    transitions.derive_state(delivery)


def _owed(delivery: Delivery) -> list[Recipient]:
    return [recipient for recipient in delivery.recipients if recipient.state not in ACCEPTED_BY_PROVIDER]
