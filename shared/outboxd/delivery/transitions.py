"""What an attempt, a lapsed lease or the passing of time makes of a delivery. No I/O, and no clock of its own."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple, Self

from msgspec import Struct, structs

from outboxd.delivery.backoff import Backoff
from outboxd.delivery.model import (
    TAKEN_BY_PROVIDER,
    Attempt,
    Delivery,
    Doubt,
    Envelope,
    Lease,
    Recipient,
    RecipientResult,
    RecipientState,
    State,
)
from outboxd.delivery.results import Hint, Result, Verdict

MOST_RESENDS = 2
LAPSES_BEFORE_SOLO = 2
LAPSE = Verdict(Result.UNKNOWN, "The worker's lease lapsed before it reported.", "the worker's lease lapsed")

_GRAVEST_FIRST = (Result.UNKNOWN, Result.DEFERRED, Result.UNAVAILABLE, Result.REFUSED, Result.SENT)


class RetryPolicy(NamedTuple):
    backoff: Backoff
    give_up_seconds: float


class Report(Struct, frozen=True, gc=False):
    """How an attempt ended: a verdict for each address of its envelope."""

    lease: Lease
    envelope: Envelope
    verdicts: Sequence[Verdict]
    duration_ms: int | None = None

    def gravest(self) -> Verdict:
        if len(self.verdicts) == 1:
            return self.verdicts[0]
        return min(self.verdicts, key=lambda verdict: _GRAVEST_FIRST.index(verdict.result))

    def anyone_sent(self) -> bool:
        return any(verdict.result is Result.SENT for verdict in self.verdicts)

    def recast(self, result: Result, where: Callable[[Verdict], bool]) -> Self:
        """For a worker that knows more than the provider could from one reply."""
        verdicts = [structs.replace(one, result=result) if where(one) else one for one in self.verdicts]
        return structs.replace(self, verdicts=verdicts)

    def as_attempt(self, message_id: str) -> Attempt:
        gravest = self.gravest()
        provider_message_id = None
        recipients = []
        for address, verdict in zip(self.envelope.addresses, self.verdicts, strict=True):
            provider_message_id = provider_message_id or verdict.provider_message_id
            own_reply = "" if verdict.reply == gravest.reply else verdict.reply
            recipients.append(RecipientResult(address, verdict.result, own_reply))
        return Attempt(
            message_id=message_id,
            claim_token=self.lease.token,
            lapsed=gravest is LAPSE,
            claimed_at=self.lease.claimed_at,
            duration_ms=self.duration_ms,
            provider=self.lease.provider,
            result=gravest.result,
            reply=gravest.reply,
            provider_message_id=provider_message_id,
            recipients=recipients,
        )


def settle(delivery: Delivery, report: Report, policy: RetryPolicy, now: datetime) -> None:
    """Applies the report of the lease's holder, and ends the lease."""
    delivery.lease = None
    delivery.provider = report.lease.provider
    _record_verdicts(delivery, report, now)
    gravest = report.gravest()
    if gravest.result is not Result.SENT and delivery.pending():
        delivery.state, delivery.cause = State.RETRYING, gravest.cause
        if gravest.result is Result.UNKNOWN:
            _after_unknown(delivery, report, policy, now)
        elif gravest.result is Result.DEFERRED:
            _after_deferral(delivery, gravest, policy, now)
    conclude(delivery)


def settle_late(delivery: Delivery, report: Report, now: datetime) -> None:
    """From a worker that lost its lease, only `sent` counts: it is a fact, whatever has happened since."""
    verdicts = dict(zip(report.envelope.addresses, report.verdicts, strict=True))
    for recipient in delivery.recipients:
        if (verdict := verdicts.get(recipient.address)) and verdict.result is Result.SENT:
            delivery.provider = report.lease.provider
            _mark_sent(recipient, report, now)
    conclude(delivery)


def lapse(delivery: Delivery, policy: RetryPolicy, now: datetime) -> Report:
    """The holder is gone, and may have sent the mail."""
    assert delivery.lease
    envelope = delivery.envelope()
    report = Report(delivery.lease, envelope, [LAPSE] * len(envelope.addresses))
    settle(delivery, report, policy, now)
    return report


def review(delivery: Delivery, suppressed: Mapping[str, str], now: datetime) -> bool:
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
    conclude(delivery)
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


def conclude(delivery: Delivery) -> None:
    """Once nobody is pending, the message's state follows from its recipients."""
    unsent = [recipient for recipient in delivery.recipients if recipient.state not in TAKEN_BY_PROVIDER]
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


def _record_verdicts(delivery: Delivery, report: Report, now: datetime) -> None:
    verdicts = dict(zip(report.envelope.addresses, report.verdicts, strict=True))
    covered_until = _dedupe_ends(delivery, report) if report.lease.dedupe_seconds else None
    provider, dedupe_key = report.lease.provider, report.envelope.dedupe_key
    for recipient in delivery.pending():
        verdict = verdicts.get(recipient.address)
        if verdict is None:
            continue
        if verdict.result is Result.SENT:
            _mark_sent(recipient, report, now)
            continue
        recipient.cause = verdict.cause
        if verdict.result is Result.REFUSED:
            recipient.state = RecipientState.FAILED
        elif verdict.result is Result.UNKNOWN:
            needs_a_person = verdict.hint is Hint.NEEDS_A_PERSON
            recipient.doubts[provider] = Doubt(dedupe_key, None if needs_a_person else covered_until)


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


def _mark_sent(recipient: Recipient, report: Report, now: datetime) -> None:
    if recipient.state not in TAKEN_BY_PROVIDER:
        recipient.state, recipient.cause = RecipientState.SENT, None
    doubt = recipient.doubts.get(report.lease.provider)
    if doubt and doubt.dedupe_key == report.envelope.dedupe_key and doubt.is_covered(now):
        del recipient.doubts[report.lease.provider]


def _dedupe_ends(delivery: Delivery, report: Report) -> datetime:
    """A provider starts its window at the first request that it sees, and its clock is not ours: leave a margin."""
    lease = report.lease
    assert lease.dedupe_seconds
    first_claim = delivery.first_claims.setdefault(f"{lease.provider} {report.envelope.dedupe_key}", lease.claimed_at)
    return first_claim + timedelta(seconds=lease.dedupe_seconds - min(lease.dedupe_seconds / 10, 3600))


def _after_unknown(delivery: Delivery, report: Report, policy: RetryPolicy, now: datetime) -> None:
    verdict = report.gravest()
    lapsed, was_solo = verdict is LAPSE, delivery.solo
    delivery.unknowns += 1
    delivery.lapses += lapsed
    delivery.solo = delivery.lapses >= LAPSES_BEFORE_SOLO
    delivery.due_at = now if lapsed else now + timedelta(seconds=policy.backoff.delay(delivery.unknowns))
    delivery.pinned_to, delivery.pinned_until = "", None
    pin(delivery, now)

    if lapsed and was_solo:
        _hold(delivery, "workers die while sending it")
    elif verdict.hint is Hint.NEEDS_A_PERSON:
        _hold(delivery, verdict.cause)
    elif not delivery.pinned_to:
        choice = delivery.if_unsure or ("hold" if report.lease.dedupe_seconds else "resend")
        # A lapse among others may be a neighbour's doing, so it never uses up the last resend.
        if choice == "hold" or (delivery.unknowns > MOST_RESENDS and not lapsed):
            _hold(delivery, verdict.cause)


def _after_deferral(delivery: Delivery, verdict: Verdict, policy: RetryPolicy, now: datetime) -> None:
    delivery.deferrals += 1
    delivery.first_deferred_at = delivery.first_deferred_at or now
    if (now - delivery.first_deferred_at).total_seconds() >= policy.give_up_seconds:
        close_pending(delivery, RecipientState.FAILED, f"gave up: {verdict.cause}")
    else:
        delay = max(policy.backoff.delay(delivery.deferrals), verdict.retry_after or 0)
        delivery.due_at = now + timedelta(seconds=delay)


def _hold(delivery: Delivery, cause: str) -> None:
    delivery.state, delivery.cause = State.HELD, f"outcome unknown: {cause}"
