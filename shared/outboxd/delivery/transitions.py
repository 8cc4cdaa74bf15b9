"""What an attempt, a lapsed lease or the passing of time makes of a delivery. No I/O, and no clock of its own."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple, Self

from msgspec import Struct, structs

from outboxd.delivery.backoff import Backoff
from outboxd.delivery.model import (
    ACCEPTED_BY_PROVIDER,
    AttemptRecord,
    Delivery,
    Doubt,
    Envelope,
    Lease,
    Recipient,
    RecipientResult,
    RecipientState,
    State,
)
from outboxd.delivery.results import Hint, RecipientOutcome, Result

MAX_RESENDS = 2
EXPIRED_LEASES_BEFORE_ISOLATION = 2
LEASE_EXPIRED = RecipientOutcome(
    Result.UNKNOWN, "The worker's lease lapsed before it reported.", "the worker's lease lapsed"
)

_WORST_FIRST = (Result.UNKNOWN, Result.DEFERRED, Result.UNAVAILABLE, Result.REFUSED, Result.SENT)


class RetryPolicy(NamedTuple):
    backoff: Backoff
    give_up_seconds: float


class AttemptResult(Struct, frozen=True, gc=False):
    """How an attempt ended: a verdict for each address of its envelope."""

    lease: Lease
    envelope: Envelope
    outcomes: Sequence[RecipientOutcome]
    duration_ms: int | None = None

    def worst(self) -> RecipientOutcome:
        if len(self.outcomes) == 1:
            return self.outcomes[0]
        return min(self.outcomes, key=lambda outcome: _WORST_FIRST.index(outcome.result))

    def anyone_sent(self) -> bool:
        return any(outcome.result is Result.SENT for outcome in self.outcomes)

    def reclassify(self, result: Result, where: Callable[[RecipientOutcome], bool]) -> Self:
        """For a worker that knows more than the provider could from one reply."""
        outcomes = [structs.replace(one, result=result) if where(one) else one for one in self.outcomes]
        return structs.replace(self, outcomes=outcomes)

    def to_record(self, message_id: str) -> AttemptRecord:
        worst = self.worst()
        provider_message_id = None
        recipients = []
        for address, outcome in zip(self.envelope.addresses, self.outcomes, strict=True):
            provider_message_id = provider_message_id or outcome.provider_message_id
            own_reply = "" if outcome.reply == worst.reply else outcome.reply
            recipients.append(RecipientResult(address, outcome.result, own_reply))
        return AttemptRecord(
            message_id=message_id,
            claim_token=self.lease.token,
            lease_expired=worst is LEASE_EXPIRED,
            claimed_at=self.lease.claimed_at,
            duration_ms=self.duration_ms,
            provider=self.lease.provider,
            result=worst.result,
            reply=worst.reply,
            provider_message_id=provider_message_id,
            recipients=recipients,
        )


def complete_attempt(delivery: Delivery, report: AttemptResult, policy: RetryPolicy, now: datetime) -> None:
    """Applies the report of the lease's holder, and ends the lease."""
    delivery.lease = None
    delivery.provider = report.lease.provider
    _record_outcomes(delivery, report, now)
    worst = report.worst()
    if worst.result is not Result.SENT and delivery.pending():
        delivery.state, delivery.cause = State.RETRYING, worst.cause
        if worst.result is Result.UNKNOWN:
            _after_unknown(delivery, report, policy, now)
        elif worst.result is Result.DEFERRED:
            _after_deferral(delivery, worst, policy, now)
    derive_state(delivery)


def complete_late_attempt(delivery: Delivery, report: AttemptResult, now: datetime) -> None:
    """From a worker that lost its lease, only `sent` counts: it is a fact, whatever has happened since."""
    outcomes = dict(zip(report.envelope.addresses, report.outcomes, strict=True))
    for recipient in delivery.recipients:
        if (outcome := outcomes.get(recipient.address)) and outcome.result is Result.SENT:
            delivery.provider = report.lease.provider
            _mark_sent(recipient, report, now)
    derive_state(delivery)


def expire_lease(delivery: Delivery, policy: RetryPolicy, now: datetime) -> AttemptResult:
    """The holder is gone, and may have sent the mail."""
    assert delivery.lease
    envelope = delivery.envelope()
    report = AttemptResult(delivery.lease, envelope, [LEASE_EXPIRED] * len(envelope.addresses))
    complete_attempt(delivery, report, policy, now)
    return report


def apply_deadlines(delivery: Delivery, suppressed: Mapping[str, str], now: datetime) -> bool:
    """Applies what has changed while the mail waited. Returns whether anything had."""
    if delivery.expires_at and delivery.expires_at <= now:
        close_pending(delivery, RecipientState.EXPIRED, "expired before it could be sent")
    elif delivery.pinned_until and delivery.pinned_until <= now:
        _lose_cover(delivery, "the provider's dedupe window has passed")
    elif barred := newly_suppressed(delivery, suppressed):
        for recipient in barred:
            recipient.state, recipient.cause = RecipientState.SUPPRESSED, f"suppressed: {suppressed[recipient.address]}"
    else:
        return False
    derive_state(delivery)
    return True


def newly_suppressed(delivery: Delivery, suppressed: Mapping[str, str]) -> list[Recipient]:
    if delivery.pinned_to:  # A pinned retry must repeat its envelope exactly.
        return []
    return [recipient for recipient in delivery.pending() if recipient.address in suppressed]


def park(delivery: Delivery, sender_pause: int) -> None:
    delivery.parked_by, delivery.parked = sender_pause, True


def close_pending(delivery: Delivery, state: RecipientState, cause: str | None) -> None:
    for recipient in delivery.pending():
        recipient.state, recipient.cause = state, cause


def pin(delivery: Delivery, now: datetime) -> None:
    """Ties the next attempt to a provider that will drop it if it is a repeat, where there is one."""
    for recipient in delivery.pending():
        for provider, doubt in recipient.doubts.items():
            if doubt.is_covered(now) and delivery.can_repeat(provider, doubt, delivery.pending()):
                delivery.pinned_to, delivery.pinned_until = provider, doubt.covered_until
                return


def derive_state(delivery: Delivery) -> None:
    """Once nobody is pending, the message's state follows from its recipients."""
    unsent = [recipient for recipient in delivery.recipients if recipient.state not in ACCEPTED_BY_PROVIDER]
    if not unsent:
        delivery.state, delivery.cause, delivery.first_claims = State.SENT, None, {}
        return
    states = {recipient.state for recipient in unsent}
    if RecipientState.PENDING in states:
        if delivery.pinned_to:
            _check_pin(delivery)
        return
    for ending, state in ((RecipientState.CANCELLED, State.CANCELLED), (RecipientState.EXPIRED, State.EXPIRED)):
        if ending in states:
            delivery.state = state
            delivery.cause = next(recipient.cause for recipient in unsent if recipient.state is ending)
            return
    delivery.state = State.FAILED if len(unsent) == len(delivery.recipients) else State.PARTIAL
    delivery.cause = unsent[0].cause


def _record_outcomes(delivery: Delivery, report: AttemptResult, now: datetime) -> None:
    outcomes = dict(zip(report.envelope.addresses, report.outcomes, strict=True))
    covered_until = _dedupe_ends(delivery, report) if report.lease.dedupe_seconds else None
    provider, dedupe_key = report.lease.provider, report.envelope.dedupe_key
    for recipient in delivery.pending():
        outcome = outcomes.get(recipient.address)
        if outcome is None:
            continue
        if outcome.result is Result.SENT:
            _mark_sent(recipient, report, now)
            continue
        recipient.cause = outcome.cause
        if outcome.result is Result.REFUSED:
            recipient.state = RecipientState.FAILED
        elif outcome.result is Result.UNKNOWN:
            manual_review = outcome.hint is Hint.MANUAL_REVIEW
            recipient.doubts[provider] = Doubt(dedupe_key, None if manual_review else covered_until)


def _check_pin(delivery: Delivery) -> None:
    doubted, provider = delivery.pinned_recipients(), delivery.pinned_to
    if not doubted:
        delivery.pinned_to, delivery.pinned_until = "", None
    elif not delivery.can_repeat(provider, doubted[0].doubts[provider], doubted):
        _lose_cover(delivery, "the attempt cannot be repeated for only some of its recipients")


def _lose_cover(delivery: Delivery, cause: str) -> None:
    delivery.pinned_to, delivery.pinned_until = "", None
    if delivery.if_unsure != "resend":
        _hold(delivery, cause)


def _mark_sent(recipient: Recipient, report: AttemptResult, now: datetime) -> None:
    if recipient.state not in ACCEPTED_BY_PROVIDER:
        recipient.state, recipient.cause = RecipientState.SENT, None
    doubt = recipient.doubts.get(report.lease.provider)
    if doubt and doubt.dedupe_key == report.envelope.dedupe_key and doubt.is_covered(now):
        del recipient.doubts[report.lease.provider]


def _dedupe_ends(delivery: Delivery, report: AttemptResult) -> datetime:
    """A provider starts its window at the first request that it sees, and its clock is not ours: leave a margin."""
    lease = report.lease
    assert lease.dedupe_seconds
    first_claim = delivery.first_claims.setdefault(f"{lease.provider} {report.envelope.dedupe_key}", lease.claimed_at)
    return first_claim + timedelta(seconds=lease.dedupe_seconds - min(lease.dedupe_seconds / 10, 3600))


def _after_unknown(delivery: Delivery, report: AttemptResult, policy: RetryPolicy, now: datetime) -> None:
    outcome = report.worst()
    lease_expired, was_isolated = outcome is LEASE_EXPIRED, delivery.isolated
    delivery.unknowns += 1
    delivery.expired_leases += lease_expired
    delivery.isolated = delivery.expired_leases >= EXPIRED_LEASES_BEFORE_ISOLATION
    delivery.due_at = now if lease_expired else now + timedelta(seconds=policy.backoff.full_jitter(delivery.unknowns))
    delivery.pinned_to, delivery.pinned_until = "", None
    pin(delivery, now)

    if lease_expired and was_isolated:
        _hold(delivery, "workers die while sending it")
    elif outcome.hint is Hint.MANUAL_REVIEW:
        _hold(delivery, outcome.cause)
    elif not delivery.pinned_to:
        choice = delivery.if_unsure or ("hold" if report.lease.dedupe_seconds else "resend")
        # A lapse among others may be a neighbour's doing, so it never uses up the last resend.
        if choice == "hold" or (delivery.unknowns > MAX_RESENDS and not lease_expired):
            _hold(delivery, outcome.cause)


def _after_deferral(delivery: Delivery, outcome: RecipientOutcome, policy: RetryPolicy, now: datetime) -> None:
    delivery.deferrals += 1
    delivery.first_deferred_at = delivery.first_deferred_at or now
    if (now - delivery.first_deferred_at).total_seconds() >= policy.give_up_seconds:
        close_pending(delivery, RecipientState.FAILED, f"gave up: {outcome.cause}")
    else:
        delay = max(policy.backoff.full_jitter(delivery.deferrals), outcome.retry_after or 0)
        delivery.due_at = now + timedelta(seconds=delay)


def _hold(delivery: Delivery, cause: str) -> None:
    delivery.state, delivery.cause = State.HELD, f"outcome unknown: {cause}"
