"""How an attempt, an expired lease or a deadline changes a delivery."""

import random
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from outboxd.delivery.attempts import AttemptResult
from outboxd.delivery.backoff import Backoff
from outboxd.delivery.breaker import DEFAULT_FAILOVER_SECONDS
from outboxd.delivery.client_text import cause_for_client
from outboxd.delivery.model import ACCEPTED_BY_PROVIDER, IN_OUTBOX, Delivery, Doubt, Recipient, RecipientState, State
from outboxd.delivery.results import LEASE_EXPIRED, Blame, CauseCode, Hint, Result
from outboxd.mail.allowlist import Allowlist

MAX_RESENDS = 2
CARRIER_WAIT_SECONDS = (2, 30)
EXPIRED_LEASES_BEFORE_ISOLATION = 2
NOT_ALLOWED = "suppressed: not in allow_recipients"


class RetryPolicy(NamedTuple):
    backoff: Backoff
    give_up_seconds: float
    failover_seconds: float = DEFAULT_FAILOVER_SECONDS
    allowlist: Allowlist | None = None


def complete_attempt(delivery: Delivery, attempt: AttemptResult, policy: RetryPolicy, now: datetime) -> None:
    """Apply the result from the worker that holds the lease, and end the lease."""
    worst = attempt.worst()
    if worst.result is not Result.SENT and worst.blame is not Blame.CONNECTION:
        _note_failure(delivery, attempt, now)
    delivery.lease, delivery.provider = None, attempt.lease.provider
    _record_outcomes(delivery, attempt, now)
    if worst.result is not Result.SENT and delivery.pending():
        delivery.move_to(State.RETRYING, worst.cause_code, worst.cause)
        if worst.result is Result.UNKNOWN:
            _after_unknown(delivery, attempt, policy, now)
        elif worst.blame is not Blame.CONNECTION and worst.hint is not Hint.THROTTLED:
            _after_rejection(delivery, attempt, policy, now)
        if attempt.breaker_open:
            delivery.due_at = now  # The next claim sends it elsewhere, or parks it.
    derive_state(delivery)


def release(delivery: Delivery, park_under: int | None = None, not_before: datetime | None = None) -> None:
    """End a lease under which nothing was sent. It does not count against the message's retries."""
    delivery.lease, delivery.due_at = None, not_before or delivery.due_at
    delivery.parked, delivery.parked_by = park_under is not None, park_under


def wait_for_carrier(delivery: Delivery, cause: str, policy: RetryPolicy, now: datetime) -> None:
    """Put off a released mail that no usable provider on its route can carry. Each wait is longer than the last."""
    since = delivery.first_deferred_at = delivery.first_deferred_at or now
    shortest, longest = CARRIER_WAIT_SECONDS
    delivery.due_at = now + timedelta(seconds=min(longest, max(shortest, (now - since).total_seconds() / 2)))
    delivery.give_up_at = since + timedelta(seconds=policy.give_up_seconds)
    delivery.move_to(State.RETRYING, CauseCode.NO_CARRIER, cause)


def complete_late_attempt(delivery: Delivery, attempt: AttemptResult, now: datetime) -> None:
    """Apply a result from a worker that has lost its lease. Only `sent` counts: it is true whatever followed."""
    outcomes = attempt.by_address()
    for recipient in delivery.recipients:
        if (outcome := outcomes.get(recipient.address)) and outcome.result is Result.SENT:
            delivery.provider = attempt.lease.provider
            _mark_sent(recipient, attempt, now)
    derive_state(delivery)


def expire_lease(delivery: Delivery, policy: RetryPolicy, now: datetime) -> AttemptResult | None:
    """End a dead worker's lease. If it was started, the mail may have gone, so return an `unknown` attempt."""
    assert delivery.lease
    if not delivery.lease.started:
        release(delivery)
        return None
    envelope = delivery.envelope()
    attempt = AttemptResult(delivery.lease, envelope, [LEASE_EXPIRED] * len(envelope.addresses))
    complete_attempt(delivery, attempt, policy, now)
    return attempt


def apply_deadlines(delivery: Delivery, suppressed: Mapping[str, str], policy: RetryPolicy, now: datetime) -> bool:
    """Apply an expiry, the end of a dedupe window or of retrying, or new suppressions. Return whether one applied.

    The allowlist comes first, so that a copy of production's mail does not expire or fail in staging.
    """
    if stopped := not_allowed(delivery, policy.allowlist):
        for one in stopped:
            one.move_to(RecipientState.SUPPRESSED, CauseCode.NOT_ALLOWED, NOT_ALLOWED)
        derive_state(delivery)
        if delivery.state not in IN_OUTBOX:
            return True
    if delivery.parked and delivery.first_deferred_at:
        delivery.give_up_at = delivery.first_deferred_at + timedelta(seconds=policy.give_up_seconds)
    if delivery.expires_at and delivery.expires_at <= now:
        close_pending(delivery, RecipientState.EXPIRED, CauseCode.EXPIRED, "expired before it could be sent")
    elif delivery.pinned_until and delivery.pinned_until <= now:
        _end_dedupe_cover(delivery, "the provider's dedupe window has passed")
    elif delivery.give_up_at and delivery.give_up_at <= now:
        _give_up(delivery)
    elif blocked := newly_suppressed(delivery, suppressed):
        for one in blocked:
            one.move_to(RecipientState.SUPPRESSED, CauseCode.SUPPRESSED, f"suppressed: {suppressed[one.address]}")
    else:
        return bool(stopped)
    derive_state(delivery)
    return True


def newly_suppressed(delivery: Delivery, suppressed: Mapping[str, str]) -> list[Recipient]:
    """Return the pending recipients to drop. A pinned retry drops none, because it must repeat its envelope exactly."""
    return [] if delivery.pinned_to else [one for one in delivery.pending() if one.address in suppressed]


def not_allowed(delivery: Delivery, allowlist: Allowlist | None) -> list[Recipient]:
    """Return the pending recipients that the allowlist stops. Unlike a suppression, it stops a pinned retry too."""
    return [one for one in delivery.pending() if not allowlist.allows(one.address)] if allowlist else []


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
                delivery.pinned_identity = doubt.identity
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


def must_erase_at_expiry(delivery: Delivery) -> bool:
    """Return whether this is sensitive mail that only a replay could still send, and only until it expires."""
    return bool(
        delivery.sensitive and delivery.expires_at and delivery.state not in IN_OUTBOX and not must_erase(delivery)
    )


def _record_outcomes(delivery: Delivery, attempt: AttemptResult, now: datetime) -> None:
    outcomes, lease = attempt.by_address(), attempt.lease
    covered_until = _dedupe_window_end(delivery, attempt) if lease.dedupe_seconds else None
    _note_sent_together(delivery, attempt)
    for recipient in delivery.pending():
        if (outcome := outcomes.get(recipient.address)) is None:
            continue
        if outcome.result is Result.SENT:
            _mark_sent(recipient, attempt, now)
            continue
        proven = outcome.result is Result.REFUSED and outcome.blame is Blame.MAIL
        recipient.move_to(
            RecipientState.FAILED if proven else RecipientState.PENDING, outcome.cause_code, outcome.cause
        )
        if outcome.result is Result.UNKNOWN:
            # Dedupe does not cover a copy that another service of the same name may have.
            earlier = recipient.doubts.get(lease.provider)
            covered = outcome.hint is not Hint.MANUAL_REVIEW and (not earlier or earlier.is_about(lease))
            until = covered_until if covered else None
            recipient.doubts[lease.provider] = Doubt(attempt.envelope.dedupe_key, until, lease.identity)


def _note_sent_together(delivery: Delivery, attempt: AttemptResult) -> None:
    """Keep `sent_with` true of every attempt in doubt.

    One final dot covers all whom the relay accepted. After an expired lease we do not know who those were, unless the
    provider dedupes, because then a mail goes to its whole envelope or to nobody.
    """
    worst = attempt.worst()
    if worst.result is not Result.UNKNOWN:
        return
    reached = [address for address, one in attempt.by_address().items() if one.result is Result.UNKNOWN]
    known = worst.cause_code is not CauseCode.LEASE_EXPIRED or attempt.lease.dedupe_seconds
    for index in (together := delivery.indexes_of(reached)):
        recipient, others = delivery.recipients[index], together - {index} if known else frozenset()
        recipient.sent_with = recipient.sent_with & others if recipient.doubts else others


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
    if (
        doubt
        and doubt.dedupe_key == attempt.envelope.dedupe_key
        and doubt.is_about(attempt.lease)
        and doubt.is_covered(now)
    ):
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


def _after_rejection(delivery: Delivery, attempt: AttemptResult, policy: RetryPolicy, now: datetime) -> None:
    """Schedule a retry, or fail the message if it has been turned down for too long."""
    worst = attempt.worst()
    if worst.result is not Result.UNAVAILABLE:
        delivery.first_deferred_at = delivery.first_deferred_at or now
        if (now - delivery.first_deferred_at).total_seconds() >= policy.give_up_seconds:
            return _give_up(delivery)
    if not attempt.breaker_open:
        delivery.deferrals += 1
    if attempt.strike:
        delay = policy.backoff.base_seconds * random.uniform(1, 2)
    else:
        delay = max(policy.backoff.full_jitter(delivery.deferrals), worst.retry_after or 0)
    delivery.due_at = now + timedelta(seconds=delay)
    return None


def _note_failure(delivery: Delivery, attempt: AttemptResult, now: datetime) -> None:
    """Remember when and how often the mail has failed in this way, for `evidence.judge`."""
    if attempt.worst().cause_code is CauseCode.LEASE_EXPIRED:
        return
    delivery.failed_at = datetime.fromtimestamp(attempt.ended_at, UTC) if attempt.ended_at else now
    if not (delivery.failing_since and attempt.repeats_failure_of(delivery)):
        delivery.failing_since, delivery.strikes = delivery.failed_at, 0
    delivery.strikes += attempt.strike


def _give_up(delivery: Delivery) -> None:
    cause = cause_for_client(delivery.cause, delivery.cause_code)  # Its new code no longer says who may read it.
    close_pending(delivery, RecipientState.FAILED, CauseCode.GAVE_UP, f"gave up: {cause}")


def _hold(delivery: Delivery, cause_code: CauseCode, cause: str) -> None:
    delivery.move_to(State.HELD, cause_code, f"outcome unknown: {cause}")
