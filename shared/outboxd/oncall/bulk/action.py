"""A request to replay, cancel or resolve messages, and the rule for which of them it skips."""

import hashlib
import math
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

import msgspec

from outboxd.delivery import actions
from outboxd.delivery.actions import Risk
from outboxd.delivery.model import State
from outboxd.errors import invalid, require_text
from outboxd.store.bulk.candidates import Candidate
from outboxd.store.bulk.runs import Action
from outboxd.store.reports.message_filter import MessageFilter

MIN_RATE = 0.001


class BulkAction(MessageFilter, frozen=True, kw_only=True):
    action: Action
    reason: str = ""  # A preview needs none.
    finding: Literal["sent", "failed"] | None = None  # For resolve.
    allow_duplicates: bool = False
    rate: float | None = None  # Messages a second.
    again: bool = False  # Include messages that an earlier run has replayed.
    via: str | None = None  # The provider that must send it, in place of its route and any pin.

    @property
    def stops_a_run(self) -> bool:
        """Whether this cancels a whole replay, which also stops that replay if it is still running."""
        return self.action == "cancel" and self.ids is None and [name for name, _ in self.given()] == ["run"]

    def check(self) -> None:
        if self.ids is None and not any(self.given()):
            raise invalid("selection", f"name the messages to {self.action}, by ID or with a filter such as state")
        if self.reason:
            require_text("reason", self.reason)
        if self.action == "resolve" and not self.finding:
            raise invalid("finding", "say whether the mail was sent or failed")
        if self.via and self.action != "replay":
            raise invalid("via", "only a replay takes a provider")
        if self.rate is not None and not (math.isfinite(self.rate) and self.rate >= MIN_RATE):
            raise invalid("rate", f"must be {MIN_RATE} or more messages a second")

    def selection_hash(self) -> bytes:
        """Hash the action, its filters and its provider, which a confirmation must share with its preview."""
        return hashlib.sha256(msgspec.json.encode([self.action, sorted(self.given()), self.via])).digest()

    def fingerprint(self) -> bytes:
        """Hash the whole request, so that a repeat can be told from another under the same key."""
        return hashlib.sha256(self.selection_hash() + msgspec.json.encode([self.reason, self.options()])).digest()

    def options(self) -> dict[str, object]:
        """Return the options that are set."""
        names = ("finding", "allow_duplicates", "rate", "again", "via")
        return {name: value for name in names if (value := getattr(self, name))}

    def slot(self, start: datetime, index: int) -> datetime:
        """Return when the message at this index becomes due."""
        return start + timedelta(seconds=index / self.rate) if self.rate else start

    def slots_before(self, start: datetime, deadline: datetime) -> float:
        """Return how many messages become due before the deadline."""
        seconds = (deadline - start).total_seconds()
        return 0 if seconds <= 0 else math.ceil(seconds * self.rate) if self.rate else math.inf

    def withholds(self, risk: Risk) -> bool:
        return self.action == "replay" and risk is Risk.MAY_DUPLICATE and not self.allow_duplicates


class SkipReason(NamedTuple):
    text: str
    harmless: bool = False  # What was asked for is so already.


CANCELLED_ALREADY = SkipReason("it is cancelled already", harmless=True)


def skip_reason(bulk: BulkAction, message: Candidate, now: datetime) -> SkipReason | None:
    """Return why the action must leave this message alone, if it must. The preview and the run both ask this."""
    if bulk.action == "replay":
        return _replay_skip_reason(bulk, message, now)
    if bulk.action == "resolve":
        reason = actions.why_not_resolve(message)
    elif message.state is State.CANCELLED:
        return CANCELLED_ALREADY
    elif bulk.run is not None and not message.due_at:
        return SkipReason(f"run {bulk.run} is done with it", harmless=True)
    elif message.lease:
        return None  # The run waits for the attempt to end.
    else:
        reason = actions.why_not_cancel(message)
    return SkipReason(reason) if reason else None


def _replay_skip_reason(bulk: BulkAction, message: Candidate, now: datetime) -> SkipReason | None:
    if reason := actions.why_not_replay(message, now):
        return SkipReason(reason)
    if message.replayed_by:
        return SkipReason(f"run {message.replayed_by} has replayed it already", harmless=True)
    if message.state is State.QUEUED and message.due_at and not message.parked:
        # A replay would only move new mail to the back of the queue, or send next week's mail tonight.
        if message.due_at <= now and not bulk.via:
            return SkipReason("it is due already", harmless=True)
        if message.send_at and message.send_at > now and bulk.ids is None:
            return SkipReason("its sender scheduled it for later; name it by ID to send it now", harmless=True)
    return None
