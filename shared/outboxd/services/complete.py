"""Records how claims ended: applies each attempt's result, or releases the row if there was no attempt."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec import Struct, structs
from sqlalchemy import Connection

from outboxd.delivery import after_erasure, evidence, transitions
from outboxd.delivery.attempts import AttemptResult
from outboxd.delivery.breaker import BreakerKey
from outboxd.delivery.model import Delivery, Lease
from outboxd.delivery.results import Blame, CauseCode, Hint, Result
from outboxd.delivery.transitions import RetryPolicy
from outboxd.services import health
from outboxd.services.pacing import ReplayPacer
from outboxd.services.save import save_deliveries
from outboxd.services.start import StartRequest, StartResult, start
from outboxd.store import suppressions
from outboxd.store.db import db_now
from outboxd.store.queue import attempts, deliveries, leases, retries
from outboxd.store.queue.breakers import BreakerRow
from outboxd.store.queue.claims import Claim
from outboxd.store.suppressions import NewSuppression

MAX_RETRIES_COUNTED = 10_000


class Completion(Struct, gc=False):
    """The end of one claim."""

    delivery: Delivery  # As it was claimed.
    lease: Lease
    attempt: AttemptResult | None = None  # None if nothing was tried.
    suppressed: dict[str, str] = {}
    park_under: int | None = None  # The open breaker that it must wait for.
    not_before: float | None = None  # Or the Unix time that it must wait for.
    no_carrier: str | None = None  # Or why no provider can take it.

    def claim(self) -> Claim:
        return self.delivery.message_id, self.lease.token

    def breaker_key(self) -> BreakerKey:
        return BreakerKey(self.lease.provider, self.delivery.account_id, self.delivery.sender)


class Written(NamedTuple):
    modified: list[Completion]  # These were not completed, and must go through `complete_modified`.
    breakers: list[BreakerRow]
    starts: list[StartResult]


def complete_and_start(
    connection: Connection, completions: Sequence[Completion], starts: Sequence[StartRequest], policy: RetryPolicy
) -> Written:
    """Complete the claims whose rows nobody else has changed, without reading them again, and start the next ones.

    One transaction does both, so the number of started rows never exceeds the worker's window.
    """
    # Erasing writes the message's row, and that lock always comes before the outbox row's.
    deliveries.lock_messages(connection, [one.delivery.message_id for one in completions if one.delivery.sensitive])
    starting = [claim for request in starts for claim in request.claims]
    held, paced_by, now, has_breakers = leases.lock_unchanged(
        connection, [one.claim() for one in completions] + starting
    )
    # Work on copies: if this transaction fails, the next starts from what was claimed.
    unchanged = [(one, _copy(one.delivery)) for one in completions if one.claim() in held]
    breakers = _apply(connection, unchanged, policy, now, has_breakers)
    pacer = ReplayPacer(connection, {key: paced_by[key] for key, _ in starting if key in paced_by}, now)
    started = [start(connection, request, held, pacer) for request in starts]
    pacer.save()
    return Written([one for one in completions if one.claim() not in held], breakers, started)


def complete_modified(
    connection: Connection, completions: Sequence[Completion], policy: RetryPolicy
) -> list[BreakerRow]:
    """Complete claims against their rows as they are now. Skip any that an earlier try has already recorded."""
    message_ids = [one.delivery.message_id for one in completions]
    current = {delivery.message_id: delivery for delivery in deliveries.lock_readable(connection, message_ids)}
    recorded = attempts.recorded_claims(connection, message_ids)
    pairs = [(one, current.get(one.delivery.message_id)) for one in completions if one.claim() not in recorded]
    return _apply(connection, [(one, delivery) for one, delivery in pairs if delivery], policy, db_now(connection))


def _apply(
    connection: Connection,
    pairs: Sequence[tuple[Completion, Delivery]],
    policy: RetryPolicy,
    now: datetime,
    has_breakers: bool = True,
) -> list[BreakerRow]:
    if not pairs:
        return []
    judge = _Judge(connection, [completion for completion, _ in pairs], policy, has_breakers)
    changed, records, missing = {}, [], list[NewSuppression]()
    for completion, delivery in pairs:
        attempt = completion.attempt
        if delivery.lease is None or delivery.lease.token != completion.lease.token:
            if not (attempt and attempt.anyone_sent()):
                continue
            attempt = after_erasure.late_attempt(delivery, attempt)
            transitions.complete_late_attempt(delivery, attempt, now)
        elif attempt:
            attempt = judge.weigh(completion, delivery, attempt)
            transitions.complete_attempt(delivery, attempt, policy, now)
        else:
            not_before = datetime.fromtimestamp(completion.not_before, UTC) if completion.not_before else None
            transitions.release(delivery, completion.park_under, not_before)
            if completion.no_carrier:
                transitions.wait_for_carrier(delivery, completion.no_carrier, policy, now)
            transitions.apply_deadlines(delivery, completion.suppressed, policy, now)
        changed[delivery.message_id] = delivery
        if attempt:
            records.append(attempt.to_record(delivery.message_id))
            missing += _missing_mailboxes(delivery, attempt)
    save_deliveries(connection, list(changed.values()), records)
    suppressions.add(connection, missing)
    suppressions.withdraw(connection, judge.withdrawn)
    health.save(connection, judge.breakers.rows, policy.failover_seconds)
    return judge.breakers.rows


class _Judge:
    """Applies `evidence.judge` to the attempts of one batch, with their breakers locked."""

    def __init__(
        self, connection: Connection, completions: Sequence[Completion], policy: RetryPolicy, has_breakers: bool
    ) -> None:
        # The senders whose mail failed, and those whose mail was sent. A plain tuple is quicker to make for each mail.
        failing, passing = set(), set()
        for completion in completions:
            if attempt := completion.attempt:
                worst = attempt.worst()
                if worst.result is Result.SENT:
                    passing.add((completion.lease.provider, completion.delivery.account_id, completion.delivery.sender))
                elif worst.blame is not Blame.CONNECTION or worst.hint is Hint.THROTTLED:
                    failing.add(completion.breaker_key())
        self.breakers = health.LockedBreakers(
            connection, failing, map(BreakerKey._make, passing if has_breakers else ())
        )
        self.withdrawn: list[str] = []
        self._connection, self._policy = connection, policy
        self._retries: dict[int, int] = {}

    def weigh(self, completion: Completion, delivery: Delivery, attempt: AttemptResult) -> AttemptResult:
        """Record the attempt in its breakers, and return it with the blame for its failures decided."""
        if not self.breakers.rows:
            return attempt

        def count_retries() -> int:
            if (account_id := delivery.account_id) not in self._retries:
                self._retries[account_id] = retries.count(self._connection, account_id, MAX_RETRIES_COUNTED)
            return self._retries[account_id]

        breakers = self.breakers.of(completion.breaker_key())
        judgement = evidence.judge(delivery, attempt, breakers, self._policy.failover_seconds, count_retries)
        self.withdrawn += judgement.withdrawn
        return judgement.attempt


def _missing_mailboxes(delivery: Delivery, attempt: AttemptResult) -> Iterator[NewSuppression]:
    for address, outcome in zip(attempt.envelope.addresses, attempt.outcomes, strict=True):
        if outcome.cause_code is CauseCode.NO_SUCH_MAILBOX:
            yield NewSuppression(delivery.account_id, address, outcome.cause, outcome.cause_code, delivery.message_id)


def _copy(delivery: Delivery) -> Delivery:
    recipients = [structs.replace(recipient, doubts=dict(recipient.doubts)) for recipient in delivery.recipients]
    return structs.replace(delivery, recipients=recipients, first_claims=dict(delivery.first_claims))
