"""What people may do to a delivery: cancel, replay and resolve it. Each `why_not_` returns None if they may."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

from outboxd.delivery import transitions
from outboxd.delivery.model import (
    IN_OUTBOX,
    UNFINISHED,
    Canceller,
    Delivery,
    MessageState,
    Priority,
    RecipientState,
    State,
)
from outboxd.delivery.results import CauseCode


class Risk(StrEnum):
    """Whether a replay can put a second copy in someone's mailbox."""

    NEVER_SENT = "never_sent"
    COVERED = "covered"
    MAY_DUPLICATE = "may_duplicate"


def why_not_cancel(message: MessageState) -> str | None:
    if message.lease:
        return "it is being sent now"
    return None if message.state in UNFINISHED else f"its state is {message.state}"


def cancel(delivery: Delivery, by: Canceller) -> None:
    """Cancel the pending recipients. Their doubts stay, because a copy may already have gone."""
    delivery.cancelled_by = by
    cause = "cancelled by its sender" if by == "sender" else "cancelled by an operator"
    transitions.close_pending(delivery, RecipientState.CANCELLED, CauseCode.MANUAL, cause)
    transitions.derive_state(delivery)


def why_not_replay(message: MessageState, now: datetime) -> str | None:
    if message.lease:
        return "it is being sent now"
    if message.state is State.SENT:
        return "it was sent"
    if message.state is State.EXPIRED or (message.expires_at and message.expires_at <= now):
        return "it has expired"
    if message.cancelled_by == "sender":
        return "its sender cancelled it"
    return "its content was erased" if message.erased else None


def replay_risk(message: MessageState, now: datetime, via: str | None = None) -> tuple[Risk, datetime | None]:
    """Return the risk of a replay at this time and, if a provider's dedupe covers it, until when.

    A replay `via` a chosen provider drops the pin, so no dedupe is relied on.
    """
    unsent = message.unsent()
    if not (doubts := {entry for recipient in unsent for entry in recipient.doubts.items()}):
        return Risk.NEVER_SENT, None
    # One retry goes to one provider under one key, so it can cover only one doubt.
    provider, doubt = doubts.pop()
    if not (doubts or via) and doubt.is_covered(now) and message.can_repeat(provider, doubt, unsent):
        return Risk.COVERED, doubt.covered_until
    return Risk.MAY_DUPLICATE, None


def replay(delivery: Delivery, due_at: datetime, now: datetime, via: str | None = None) -> None:
    """Queue the unsent recipients again, behind new mail and with a fresh retry budget."""
    for recipient in delivery.unsent():
        if recipient.state is not RecipientState.PENDING:
            recipient.move_to(RecipientState.PENDING)
    if delivery.state not in IN_OUTBOX:
        delivery.move_to(State.QUEUED)
    delivery.priority, delivery.due_at, delivery.cancelled_by = Priority.LOW, due_at, None
    delivery.deferrals, delivery.first_deferred_at, delivery.unknowns = 0, None, 0
    delivery.expired_leases, delivery.isolated, delivery.parked = 0, False, False
    delivery.failed_at, delivery.failing_since, delivery.strikes, delivery.via = None, None, 0, via or ""
    # A pin that ends before the mail goes would have it held again.
    goes_at = max(due_at, now)
    if via:
        delivery.unpin()
    elif not (delivery.pinned_until and delivery.pinned_until > goes_at):
        transitions.pin(delivery, goes_at)


def why_not_resolve(message: MessageState) -> str | None:
    return None if message.state is State.HELD else "it is not held"


def resolve(delivery: Delivery, finding: Literal["sent", "failed"]) -> None:
    """Record what a person found out about held mail. A recipient who was never in doubt fails either way."""
    for recipient in delivery.pending():
        if finding == "sent" and recipient.doubts:
            recipient.move_to(RecipientState.SENT)
        else:
            recipient.move_to(RecipientState.FAILED, CauseCode.MANUAL, "an operator found that it was not sent")
        recipient.doubts = {}
    transitions.derive_state(delivery)
