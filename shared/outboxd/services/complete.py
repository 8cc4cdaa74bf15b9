"""Records how claims ended: applies each attempt's result, or releases the row if there was no attempt."""

from collections.abc import Iterator, Sequence

from msgspec import Struct, structs
from sqlalchemy import Connection

from outboxd.delivery import transitions
from outboxd.delivery.attempts import AttemptResult
from outboxd.delivery.model import Delivery, Lease
from outboxd.delivery.results import CauseCode
from outboxd.delivery.transitions import RetryPolicy
from outboxd.services.save import save_deliveries
from outboxd.store import suppressions
from outboxd.store.db import db_now
from outboxd.store.queue import attempts, claims, deliveries, sender_pauses
from outboxd.store.suppressions import NewSuppression


class Completion(Struct, gc=False):
    """The end of one claim."""

    delivery: Delivery  # As it was claimed.
    lease: Lease
    attempt: AttemptResult | None = None  # None if nothing was tried.
    suppressed: dict[str, str] = {}
    sender_pause: int | None = None  # The one in force at the claim. If this mail was sent, it is lifted.
    park: bool = False  # Under that pause, or a new one.

    def claim(self) -> tuple[str, str]:
        return self.delivery.message_id, self.lease.token


def complete_unchanged(
    connection: Connection, completions: Sequence[Completion], policy: RetryPolicy
) -> list[Completion]:
    """Complete the claims whose rows nobody else has changed, without reading them again.

    Return the others, which must go through `complete_modified`.
    """
    # Erasing writes the message's row, and that lock always comes before the outbox row's.
    deliveries.lock_messages(connection, [one.delivery.message_id for one in completions if one.delivery.sensitive])
    unchanged = claims.lock_unchanged(connection, [one.claim() for one in completions])
    # Work on copies: if this transaction fails, the next starts from what was claimed.
    _apply(connection, [(one, _copy(one.delivery)) for one in completions if one.claim() in unchanged], policy)
    return [one for one in completions if one.claim() not in unchanged]


def complete_modified(connection: Connection, completions: Sequence[Completion], policy: RetryPolicy) -> None:
    """Complete claims against their rows as they are now. Skip any that an earlier try has already recorded."""
    message_ids = [one.delivery.message_id for one in completions]
    current = {delivery.message_id: delivery for delivery in deliveries.lock(connection, message_ids)}
    recorded = attempts.recorded_claims(connection, message_ids)
    pairs = [(one, current.get(one.delivery.message_id)) for one in completions if one.claim() not in recorded]
    _apply(connection, [(one, delivery) for one, delivery in pairs if delivery], policy)


def _apply(connection: Connection, pairs: Sequence[tuple[Completion, Delivery]], policy: RetryPolicy) -> None:
    now = db_now(connection)
    changed, records, dead_addresses = {}, [], list[NewSuppression]()
    for completion, delivery in pairs:
        attempt = completion.attempt
        if delivery.lease is None or delivery.lease.token != completion.lease.token:
            if not (attempt and attempt.anyone_sent()):
                continue
            transitions.complete_late_attempt(delivery, attempt, now)
        elif attempt:
            transitions.complete_attempt(delivery, attempt, policy, now)
        else:
            delivery.lease = None
            transitions.apply_deadlines(delivery, completion.suppressed, now)
        if completion.park and not delivery.lease:
            delivery.parked_by, delivery.parked = completion.sender_pause or _pause_sender(connection, completion), True
        elif completion.sender_pause and attempt and attempt.anyone_sent():
            sender_pauses.lift(connection, completion.sender_pause)
        changed[delivery.message_id] = delivery
        if attempt:
            records.append(attempt.to_record(delivery.message_id))
            dead_addresses += _missing_mailboxes(delivery, attempt)
    save_deliveries(connection, list(changed.values()))
    attempts.record(connection, records)
    suppressions.add(connection, dead_addresses)


def _missing_mailboxes(delivery: Delivery, attempt: AttemptResult) -> Iterator[NewSuppression]:
    for address, outcome in zip(attempt.envelope.addresses, attempt.outcomes, strict=True):
        if outcome.cause_code is CauseCode.NO_SUCH_MAILBOX:
            yield NewSuppression(delivery.account_id, address, outcome.cause, outcome.cause_code, delivery.message_id)


def _pause_sender(connection: Connection, completion: Completion) -> int:
    assert completion.attempt
    delivery, cause = completion.delivery, completion.attempt.worst().cause
    return sender_pauses.pause(connection, completion.lease.provider, delivery.account_id, delivery.sender, cause)


def _copy(delivery: Delivery) -> Delivery:
    recipients = [structs.replace(recipient, doubts=dict(recipient.doubts)) for recipient in delivery.recipients]
    return structs.replace(delivery, recipients=recipients, first_claims=dict(delivery.first_claims))
