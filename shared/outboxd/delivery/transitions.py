"""How an attempt, an expired lease or a deadline changes a delivery."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from outboxd.delivery.attempts import AttemptResult
from outboxd.delivery.backoff import Backoff
from outboxd.delivery.model import ACCEPTED_BY_PROVIDER, Delivery, Doubt, Recipient, RecipientState, State
from outboxd.delivery.results import LEASE_EXPIRED, CauseCode, Hint, RecipientOutcome, Result

MAX_RESENDS = 2
EXPIRED_LEASES_BEFORE_ISOLATION = 2


class RetryPolicy(NamedTuple):
    backoff: Backoff
    give_up_seconds: float


def complete_attempt(delivery: Delivery, attempt: AttemptResult, policy: RetryPolicy, now: datetime) -> None:
    """Apply the result from the worker that holds the lease, and end the lease."""
    delivery.lease = None
    delivery.provider = attempt.lease.provider
    _record_outcomes(delivery, attempt, now)
    worst = attempt.worst()
    if worst.result is not Result.SENT and delivery.pending():
        delivery.move_to(State.RETRYING, worst.cause_code, worst.cause)
        if worst.result is Result.UNKNOWN:
            _after_unknown(delivery, attempt, policy, now)
        elif worst.result is Result.DEFERRED:
            _after_deferral(delivery, worst, policy, now)
    derive_state(delivery)


def complete_late_attempt(delivery: Delivery, attempt: AttemptResult, now: datetime) -> None:
    """Apply a result from a worker that has lost its lease. Only `sent` counts: it is true whatever followed."""
    outcomes = attempt.by_address()
    for recipient in delivery.recipients:
        if (outcome := outcomes.get(recipient.address)) and outcome.result is Result.SENT:
            delivery.provider = attempt.lease.provider
            _mark_sent(recipient, attempt, now)
    derive_state(delivery)


def expire_lease(delivery: Delivery, policy: RetryPolicy, now: datetime) -> AttemptResult:
    """End the lease of a worker that is gone, and return the attempt. It is `unknown`: the mail may have been sent."""
    assert delivery.lease
    envelope = delivery.envelope()
    attempt = AttemptResult(delivery.lease, envelope, [LEASE_EXPIRED] * len(envelope.addresses))
    complete_attempt(delivery, attempt, policy, now)
    return attempt


def apply_deadlines(delivery: Delivery, suppressed: Mapping[str, str], now: datetime) -> bool:
    """Apply an expiry, the end of a dedupe window, or new suppressions. Return whether anything changed."""
    if delivery.expires_at and delivery.expires_at <= now:
        close_pending(delivery, RecipientState.EXPIRED, CauseCode.EXPIRED, "expired before it could be sent")
    elif delivery.pinned_until and delivery.pinned_until <= now:
        _end_dedupe_cover(delivery, "the provider's dedupe window has passed")
    elif blocked := newly_suppressed(delivery, suppressed):
        for one in blocked:
            one.move_to(RecipientState.SUPPRESSED, CauseCode.SUPPRESSED, f"suppressed: {suppressed[one.address]}")
    else:
        return False
    derive_state(delivery)
    return True


def newly_suppressed(delivery: Delivery, suppressed: Mapping[str, str]) -> list[Recipient]:
    """Return the pending recipients to drop. A pinned retry drops none, because it must repeat its envelope exactly."""
    return [] if delivery.pinned_to else [one for one in delivery.pending() if one.address in suppressed]


def close_pending(delivery: Delivery, state: RecipientState, cause_code: CauseCode, cause: str) -> None:
    for recipient in delivery.pending():
        recipient.move_to(state, cause_code, cause)


def pin(delivery: Delivery, now: datetime) -> None:
    """Tie the next attempt to the provider whose dedupe covers a doubt, if there is one. Otherwise clear the pin."""
    delivery.unpin()
    for recipient in delivery.pending():
        for provider, doubt in recipient.doubts.items():
            if doubt.is_covered(now) and delivery.can_repeat(provider, doubt, delivery.pending()):
                delivery.pinned_to, delivery.pinned_until = provider, doubt.covered_until
                return


def derive_state(delivery: Delivery) -> None:
    """Set the message's final state from its recipients' states, once none is pending."""
    if not (unsent := delivery.unsent()):
        delivery.move_to(State.SENT)
        delivery.first_claims = {}
        return
    first_in = {recipient.state: recipient for recipient in reversed(unsent)}
    if RecipientState.PENDING in first_in:
        if delivery.pinned_to:
            _check_pin(delivery)
        return
    if example := first_in.get(RecipientState.CANCELLED):
        state = State.CANCELLED
    elif example := first_in.get(RecipientState.EXPIRED):
        state = State.EXPIRED
    else:
        example, state = unsent[0], State.FAILED if len(unsent) == len(delivery.recipients) else State.PARTIAL
    delivery.move_to(state, example.cause_code, example.cause)


def must_erase(delivery: Delivery) -> bool:
    """Return whether this is sensitive mail that can no longer be sent or replayed."""
    return delivery.sensitive and (delivery.state in (State.SENT, State.EXPIRED) or delivery.cancelled_by == "sender")


def _record_outcomes(delivery: Delivery, attempt: AttemptResult, now: datetime) -> None:
    outcomes = attempt.by_address()
    covered_until = _dedupe_window_end(delivery, attempt) if attempt.lease.dedupe_seconds else None
    for recipient in delivery.pending():
        if (outcome := outcomes.get(recipient.address)) is None:
            continue
        if outcome.result is Result.SENT:
            _mark_sent(recipient, attempt, now)
            continue
        state = RecipientState.FAILED if outcome.result is Result.REFUSED else RecipientState.PENDING
        recipient.move_to(state, outcome.cause_code, outcome.cause)
        if outcome.result is Result.UNKNOWN:
            until = None if outcome.hint is Hint.MANUAL_REVIEW else covered_until
            recipient.doubts[attempt.lease.provider] = Doubt(attempt.envelope.dedupe_key, until)


def _check_pin(delivery: Delivery) -> None:
    """Clear the pin if the attempt in doubt need not be repeated, or no longer can be."""
    doubted, provider = delivery.pinned_recipients(), delivery.pinned_to
    if not doubted:
        delivery.unpin()
    elif not delivery.can_repeat(provider, doubted[0].doubts[provider], doubted):
        _end_dedupe_cover(delivery, "the attempt cannot be repeated for only some of its recipients")


def _end_dedupe_cover(delivery: Delivery, cause: str) -> None:
    delivery.unpin()
    if delivery.if_unsure != "resend":
        _hold(delivery, CauseCode.DEDUPE_ENDED, cause)


def _mark_sent(recipient: Recipient, attempt: AttemptResult, now: datetime) -> None:
    """Mark the recipient sent, and clear its doubt if the provider's dedupe covered this attempt."""
    if recipient.state not in ACCEPTED_BY_PROVIDER:
        recipient.move_to(RecipientState.SENT)
    doubt = recipient.doubts.get(attempt.lease.provider)
    if doubt and doubt.dedupe_key == attempt.envelope.dedupe_key and doubt.is_covered(now):
        del recipient.doubts[attempt.lease.provider]


def _dedupe_window_end(delivery: Delivery, attempt: AttemptResult) -> datetime:
    """Return when the provider may forget this key. It counts from the first claim, less a margin for its clock."""
    lease = attempt.lease
    assert lease.dedupe_seconds
    first_claim = delivery.first_claims.setdefault(f"{lease.provider} {attempt.envelope.dedupe_key}", lease.claimed_at)
    return first_claim + timedelta(seconds=lease.dedupe_seconds - min(lease.dedupe_seconds / 10, 3600))


def _after_unknown(delivery: Delivery, attempt: AttemptResult, policy: RetryPolicy, now: datetime) -> None:
    """Schedule a retry, or hold the message if a retry could make an unwanted copy."""
    worst = attempt.worst()
    lease_expired, was_isolated = worst.cause_code is CauseCode.LEASE_EXPIRED, delivery.isolated
    delivery.unknowns += 1
    delivery.expired_leases += lease_expired
    delivery.isolated = delivery.expired_leases >= EXPIRED_LEASES_BEFORE_ISOLATION
    delivery.due_at = now if lease_expired else now + timedelta(seconds=policy.backoff.full_jitter(delivery.unknowns))
    pin(delivery, now)

    if lease_expired and was_isolated:
        _hold(delivery, CauseCode.CRASHES_WORKERS, "workers die while sending it")
    elif worst.hint is Hint.MANUAL_REVIEW:
        _hold(delivery, worst.cause_code, worst.cause)
    elif not delivery.pinned_to:
        choice = delivery.if_unsure or ("hold" if attempt.lease.dedupe_seconds else "resend")
        # Another mail may have crashed the worker, so an expired lease never uses up the last resend.
        if choice == "hold" or (delivery.unknowns > MAX_RESENDS and not lease_expired):
            _hold(delivery, worst.cause_code, worst.cause)


def _after_deferral(delivery: Delivery, outcome: RecipientOutcome, policy: RetryPolicy, now: datetime) -> None:
    """Schedule a retry, or fail the message if it has been deferred for too long."""
    delivery.deferrals += 1
    delivery.first_deferred_at = delivery.first_deferred_at or now
    if (now - delivery.first_deferred_at).total_seconds() >= policy.give_up_seconds:
        close_pending(delivery, RecipientState.FAILED, CauseCode.GAVE_UP, f"gave up: {outcome.cause}")
    else:
        delay = max(policy.backoff.full_jitter(delivery.deferrals), outcome.retry_after or 0)
        delivery.due_at = now + timedelta(seconds=delay)


def _hold(delivery: Delivery, cause_code: CauseCode, cause: str) -> None:
    delivery.move_to(State.HELD, cause_code, f"outcome unknown: {cause}")
