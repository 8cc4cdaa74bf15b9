"""Weighs one attempt against what has happened to other mail.

It tells the circuit breakers, and decides whether a refusal is the mail's own fault. That is what fails a mail.
"""

import hashlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec import structs

from outboxd.delivery.attempts import AttemptResult
from outboxd.delivery.breaker import MAX_REMEMBERED, MISSING_MAILBOXES_TO_OPEN, CircuitBreaker, Failure, Trouble
from outboxd.delivery.model import Delivery
from outboxd.delivery.results import Blame, CauseCode, Hint, RecipientOutcome, Result

STRIKES_TO_FAIL = 3


class Breakers(NamedTuple):
    """The three breakers that one mail passes through at one provider."""

    sender: CircuitBreaker
    account: CircuitBreaker
    provider: CircuitBreaker

    @property
    def any_open(self) -> bool:
        return self.sender.is_open or self.account.is_open or self.provider.is_open

    def record_failure(self, failure: Failure, account_id: int, sender: str, failover_seconds: float) -> None:
        self.sender.record_failure(failure, failover_seconds)
        self.account.record_failure(failure, failover_seconds, source=sender)
        self.provider.record_failure(failure, failover_seconds, source=str(account_id))


class Judgement(NamedTuple):
    attempt: AttemptResult  # With each outcome's blame as the evidence has it.
    withdrawn: Sequence[str] = ()  # The messages whose suppressions must be removed.


def judge(
    delivery: Delivery,
    attempt: AttemptResult,
    breakers: Breakers,
    failover_seconds: float,
    count_retries: Callable[[], int],
) -> Judgement:
    """Record an attempt in its breakers, and judge its failures.

    `count_retries` says how many of the account's mails are being retried. It is called only if that matters.
    """
    worst, sent = attempt.worst(), attempt.anyone_sent()
    if sent:
        recovered_from = delivery.cause if delivery.failed_at and delivery.provider == attempt.lease.provider else None
        # Acceptance for some recipients shows that the provider worked even as it turned the others down.
        began_at = attempt.began_at if worst.result is Result.SENT else attempt.ended_at
        for breaker in breakers:
            breaker.record_success(began_at, attempt.ended_at, recovered_from)
    if worst.result is Result.SENT:
        return Judgement(attempt)
    if worst.hint is Hint.THROTTLED:
        breakers.provider.trip(_failure(delivery, attempt, worst), failover_seconds)
        return Judgement(attempt)
    if worst.blame is Blame.CONNECTION:
        return Judgement(attempt)

    attempt, withdrawn = _judge_missing_mailboxes(delivery, attempt, breakers)
    failures = [one for one in attempt.outcomes if one.result is not Result.SENT and one.blame is not Blame.MAIL]
    if not failures:
        return Judgement(attempt, withdrawn)
    worst = attempt.worst() if attempt.worst() in failures else failures[0]
    is_limit = worst.blame is not Blame.RECIPIENT and breakers.sender.has_recovered_from(worst.cause, attempt.ended_at)
    singled_out = _other_mail_has_passed(delivery, attempt, breakers.sender) and not is_limit
    if not sent and not (singled_out and worst.result is not Result.UNKNOWN):
        failure = _failure(delivery, attempt, worst)
        breakers.record_failure(failure, delivery.account_id, delivery.sender, failover_seconds)
    if breakers.any_open:
        return Judgement(structs.replace(attempt, breaker_open=True), withdrawn)

    if singled_out:  # The provider is available to other mail, so this one must not wait for it for ever.
        attempt = attempt.changed(lambda one: one.result is Result.UNAVAILABLE, result=Result.DEFERRED)
    # A refusal counts against the mail only while more of its sender's mail is being accepted than retried.
    if (
        not is_limit
        and any(map(_is_unproven_refusal, failures))
        and breakers.sender.accepted >= max(1, count_retries())
    ):
        attempt = structs.replace(attempt, strike=True)
        if singled_out and delivery.strikes + 1 >= STRIKES_TO_FAIL:
            attempt = attempt.changed(_is_unproven_refusal, blame=Blame.MAIL)
    return Judgement(attempt, withdrawn)


def _is_unproven_refusal(outcome: RecipientOutcome) -> bool:
    return outcome.result is Result.REFUSED and outcome.blame is Blame.UNPROVEN


def _other_mail_has_passed(delivery: Delivery, attempt: AttemptResult, breaker: CircuitBreaker) -> bool:
    """Return whether this mail has failed in this way before, and other mail has been accepted since."""
    since = delivery.failing_since
    return bool(since and attempt.repeats_failure_of(delivery) and breaker.accepted_at >= since.timestamp() - 1e-5)


def _judge_missing_mailboxes(
    delivery: Delivery, attempt: AttemptResult, breakers: Breakers
) -> tuple[AttemptResult, list[str]]:
    """Believe that mailboxes are missing, unless the relay says so of too many in a row or a breaker is open."""
    missing = {
        hashlib.sha256(address.lower().encode()).hexdigest()[:12]
        for address, outcome in attempt.by_address().items()
        if outcome.cause_code is CauseCode.NO_SUCH_MAILBOX
    }
    if not missing:
        return attempt, []
    account, withdrawn = breakers.account, list[str]()
    confirmed = attempt.anyone_sent() or _other_mail_has_passed(delivery, attempt, account)
    if not (confirmed or breakers.any_open):
        suspect = missing.difference(account.withdrawn) if account.accepted else missing
        # A run counts for the whole provider too, once it spans two accounts.
        for breaker in (account, breakers.provider):
            breaker.missing |= {f"{delivery.account_id} {one}": delivery.message_id for one in suspect}
            breaker.last_failure_at = attempt.ended_at
            accounts = {entry.partition(" ")[0] for entry in breaker.missing}
            if len(breaker.missing) >= MISSING_MAILBOXES_TO_OPEN and (breaker is account or len(accounts) > 1):
                withdrawn += breaker.missing.values()
                hashes = [entry.partition(" ")[2] for entry in breaker.missing]
                breaker.withdrawn = (breaker.withdrawn + hashes)[-MAX_REMEMBERED:]
                breaker.trouble, breaker.cause = Trouble.REJECTING, attempt.worst().cause
                breaker.open(attempt.ended_at)
    if breakers.any_open:
        attempt = attempt.changed(
            lambda one: one.cause_code is CauseCode.NO_SUCH_MAILBOX, blame=Blame.SENDER, cause_code=CauseCode.PROVIDER
        )
    return attempt, withdrawn


def _failure(delivery: Delivery, attempt: AttemptResult, outcome: RecipientOutcome) -> Failure:
    in_doubt = outcome.result is Result.UNKNOWN
    trouble = Trouble.LOSING_REPLIES if in_doubt else Trouble.REJECTING
    return Failure(
        Trouble.THROTTLING if outcome.hint is Hint.THROTTLED else trouble,
        outcome.cause,
        delivery.message_id,
        attempt.began_at,
        attempt.ended_at,
        about_recipient=outcome.blame is Blame.RECIPIENT,
        in_doubt=in_doubt,
        pinned=in_doubt and bool(attempt.lease.dedupe_seconds),
        retry_after=outcome.retry_after if outcome.hint is Hint.THROTTLED else None,
    )
