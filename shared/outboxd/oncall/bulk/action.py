"""An order to replay, cancel or resolve, and the one judgement that its preview and its run both use."""

import math
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from outboxd.delivery import actions
from outboxd.delivery.actions import Risk
from outboxd.delivery.model import Delivery, State
from outboxd.oncall.filters import Filters, invalid, require_text
from outboxd.store.bulk.runs import Action

MIN_RATE = 0.001


class BulkAction(Filters, frozen=True, kw_only=True):
    action: Action
    reason: str = ""  # A preview needs none.
    finding: Literal["sent", "failed"] | None = None  # For resolve.
    allow_duplicates: bool = False
    rate: float | None = None  # Messages a second.
    again: bool = False  # Take messages that an earlier replay has taken.

    @property
    def stops_a_run(self) -> bool:
        """Cancelling a whole replay also stops it, in case it is still at work."""
        return self.action == "cancel" and self.ids is None and [name for name, _ in self.given()] == ["run"]

    def check(self) -> None:
        if self.ids is None and not any(self.given()):
            raise invalid("selection", f"name the messages to {self.action}, by ID or with a filter such as state")
        if self.reason:
            require_text("reason", self.reason)
        if self.action == "resolve" and not self.finding:
            raise invalid("finding", "say whether the mail was sent or failed")
        if self.rate is not None and not (math.isfinite(self.rate) and self.rate >= MIN_RATE):
            raise invalid("rate", f"must be {MIN_RATE} or more messages a second")

    def slot(self, start: datetime, index: int) -> datetime:
        return start + timedelta(seconds=index / self.rate) if self.rate else start


class SkipReason(NamedTuple):
    reason: str
    harmless: bool = False  # What was asked for is so already.


MAY_DUPLICATE = SkipReason("it may duplicate, and duplicates were not allowed")


class ActionContext(NamedTuple):
    """What the judgement needs that a delivery does not hold."""

    now: datetime
    taken_by: int | None
    send_at: datetime | None  # If it is still to come.


def obstacle(bulk: BulkAction, delivery: Delivery, circumstances: ActionContext) -> SkipReason | None:
    """Whatever this reads must also tell the kinds of `candidates.survey` apart."""
    if bulk.action == "replay":
        return _obstacle_to_replay(bulk, delivery, circumstances)
    if bulk.action == "resolve":
        reason = actions.why_not_resolve(delivery)
    elif delivery.state is State.CANCELLED:
        return SkipReason("it is cancelled already", harmless=True)
    elif bulk.run is not None and not delivery.due_at:
        return SkipReason(f"run {bulk.run} is done with it", harmless=True)
    else:
        reason = actions.why_not_cancel(delivery)
    return SkipReason(reason) if reason else None


def due_time(delivery: Delivery, slot: datetime, circumstances: ActionContext) -> datetime:
    """Cancelled mail goes back on its sender's schedule."""
    if circumstances.send_at and delivery.state is State.CANCELLED:
        return max(slot, circumstances.send_at)
    return slot


def is_withheld(bulk: BulkAction, risk: Risk) -> bool:
    return bulk.action == "replay" and risk is Risk.MAY_DUPLICATE and not bulk.allow_duplicates


def _obstacle_to_replay(bulk: BulkAction, delivery: Delivery, circumstances: ActionContext) -> SkipReason | None:
    if reason := actions.why_not_replay(delivery, circumstances.now):
        return SkipReason(reason)
    if circumstances.taken_by:
        return SkipReason(f"run {circumstances.taken_by} has replayed it already", harmless=True)
    if delivery.state is State.QUEUED and delivery.due_at and not delivery.parked:
        # A replay would only move new mail to the back of the queue, or send next week's mail tonight.
        if delivery.due_at <= circumstances.now:
            return SkipReason("it is due already", harmless=True)
        if circumstances.send_at and bulk.ids is None:
            return SkipReason("its sender scheduled it for later; name it by ID to send it now", harmless=True)
    return None
