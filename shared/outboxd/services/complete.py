"""Writes down how claims ended."""

from collections.abc import Sequence

from msgspec import Struct, structs
from sqlalchemy import Connection

from outboxd.delivery import transitions
from outboxd.delivery.model import Delivery, Lease
from outboxd.delivery.results import Hint
from outboxd.delivery.transitions import AttemptResult, RetryPolicy
from outboxd.store import suppressions
from outboxd.store.queue import claims, deliveries, sender_pauses


class Completion(Struct, gc=False):
    """The end of one claim. With no report, nothing was tried, and the row goes back at no cost."""

    delivery: Delivery  # As it was claimed.
    lease: Lease
    report: AttemptResult | None = None
    suppressed: dict[str, str] = {}
    sender_pause: int | None = None  # The one in force at the claim. If this mail was sent, it is lifted.
    park: bool = False  # Under that pause, or a new one.

    def claim(self) -> tuple[str, str]:
        return self.delivery.message_id, self.lease.token


def complete_unchanged(
    connection: Connection, completions: Sequence[Completion], policy: RetryPolicy
) -> list[Completion]:
    """The usual case, which needs no second read. Returns the settlements that must go through `complete_modified`."""
    # Erasing writes the message's row, and that lock always comes before the outbox row's.
    deliveries.lock_messages(connection, [one.delivery.message_id for one in completions if one.delivery.sensitive])
    held = claims.lock_held(connection, [one.claim() for one in completions])
    # Work on copies: if this transaction fails, the next starts from what was claimed.
    _apply(connection, [(one, _copy(one.delivery)) for one in completions if one.claim() in held], policy)
    return [one for one in completions if one.claim() not in held]


def complete_modified(connection: Connection, completions: Sequence[Completion], policy: RetryPolicy) -> None:
    """For rows that changed under their claim, or that an earlier try settled without hearing of its commit."""
    message_ids = [one.delivery.message_id for one in completions]
    current = {delivery.message_id: delivery for delivery in deliveries.lock(connection, message_ids)}
    reported = deliveries.reported_claims(connection, message_ids)
    pairs = [(one, current.get(one.delivery.message_id)) for one in completions if one.claim() not in reported]
    _apply(connection, [(one, delivery) for one, delivery in pairs if delivery], policy)


def _apply(connection: Connection, pairs: Sequence[tuple[Completion, Delivery]], policy: RetryPolicy) -> None:
    now = deliveries.now(connection)
    changed, attempts, dead_addresses = {}, [], []
    for completion, delivery in pairs:
        report = completion.report
        if delivery.lease is None or delivery.lease.token != completion.lease.token:
            if not (report and report.anyone_sent()):
                continue
            transitions.complete_late_attempt(delivery, report, now)
        elif report:
            transitions.complete_attempt(delivery, report, policy, now)
        else:
            delivery.lease = None
            transitions.apply_deadlines(delivery, completion.suppressed, now)
        if completion.park and not delivery.lease:
            transitions.park(delivery, completion.sender_pause or _pause_sender(connection, completion))
        elif completion.sender_pause and report and report.anyone_sent():
            sender_pauses.lift(connection, completion.sender_pause)
        changed[delivery.message_id] = delivery
        if report:
            attempts.append(report.to_record(delivery.message_id))
            for address, outcome in zip(report.envelope.addresses, report.outcomes, strict=True):
                if outcome.hint is Hint.NO_SUCH_MAILBOX:
                    dead_addresses.append(
                        suppressions.NewSuppression(delivery.account_id, address, outcome.cause, delivery.message_id)
                    )
    deliveries.save(connection, list(changed.values()))
    deliveries.record(connection, attempts)
    suppressions.add(connection, dead_addresses)


def _pause_sender(connection: Connection, completion: Completion) -> int:
    assert completion.report
    who = sender_pauses.SenderAt(completion.lease.provider, completion.delivery.account_id, completion.delivery.sender)
    return sender_pauses.pause(connection, who, completion.report.worst().cause)


def _copy(delivery: Delivery) -> Delivery:
    recipients = [structs.replace(recipient, doubts=dict(recipient.doubts)) for recipient in delivery.recipients]
    return structs.replace(delivery, recipients=recipients, first_claims=dict(delivery.first_claims))
