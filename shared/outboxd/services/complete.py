"""Writes down how claims ended."""

from collections.abc import Sequence

from msgspec import Struct, structs
from sqlalchemy import Connection

from outboxd.delivery import transitions
from outboxd.delivery.model import Delivery, Lease
from outboxd.delivery.results import Hint
from outboxd.delivery.transitions import Report, RetryPolicy
from outboxd.store import suppressions
from outboxd.store.queue import claims, deliveries, sender_pauses


class Settlement(Struct, gc=False):
    """The end of one claim. With no report, nothing was tried, and the row goes back at no cost."""

    delivery: Delivery  # As it was claimed.
    lease: Lease
    report: Report | None = None
    suppressed: dict[str, str] = {}
    sender_pause: int | None = None  # The one in force at the claim. If this mail was sent, it is lifted.
    park: bool = False  # Under that pause, or a new one.

    def claim(self) -> tuple[str, str]:
        return self.delivery.message_id, self.lease.token


def settle_held(connection: Connection, settlements: Sequence[Settlement], policy: RetryPolicy) -> list[Settlement]:
    """The usual case, which needs no second read. Returns the settlements that must go through `settle_overtaken`."""
    # Erasing writes the message's row, and that lock always comes before the outbox row's.
    deliveries.lock_messages(connection, [one.delivery.message_id for one in settlements if one.delivery.sensitive])
    held = claims.lock_held(connection, [one.claim() for one in settlements])
    # Work on copies: if this transaction fails, the next starts from what was claimed.
    _apply(connection, [(one, _copy(one.delivery)) for one in settlements if one.claim() in held], policy)
    return [one for one in settlements if one.claim() not in held]


def settle_overtaken(connection: Connection, settlements: Sequence[Settlement], policy: RetryPolicy) -> None:
    """For rows that changed under their claim, or that an earlier try settled without hearing of its commit."""
    message_ids = [one.delivery.message_id for one in settlements]
    current = {delivery.message_id: delivery for delivery in deliveries.lock(connection, message_ids)}
    reported = deliveries.reported_claims(connection, message_ids)
    pairs = [(one, current.get(one.delivery.message_id)) for one in settlements if one.claim() not in reported]
    _apply(connection, [(one, delivery) for one, delivery in pairs if delivery], policy)


def _apply(connection: Connection, pairs: Sequence[tuple[Settlement, Delivery]], policy: RetryPolicy) -> None:
    now = deliveries.now(connection)
    changed, attempts, dead_addresses = {}, [], []
    for settlement, delivery in pairs:
        report = settlement.report
        if delivery.lease is None or delivery.lease.token != settlement.lease.token:
            if not (report and report.anyone_sent()):
                continue
            transitions.settle_late(delivery, report, now)
        elif report:
            transitions.settle(delivery, report, policy, now)
        else:
            delivery.lease = None
            transitions.review(delivery, settlement.suppressed, now)
        if settlement.park and not delivery.lease:
            transitions.park(delivery, settlement.sender_pause or _pause_sender(connection, settlement))
        elif settlement.sender_pause and report and report.anyone_sent():
            sender_pauses.lift(connection, settlement.sender_pause)
        changed[delivery.message_id] = delivery
        if report:
            attempts.append(report.as_attempt(delivery.message_id))
            for address, verdict in zip(report.envelope.addresses, report.verdicts, strict=True):
                if verdict.hint is Hint.NO_SUCH_MAILBOX:
                    dead_addresses.append(
                        suppressions.NewSuppression(delivery.account_id, address, verdict.cause, delivery.message_id)
                    )
    deliveries.save(connection, list(changed.values()))
    deliveries.record(connection, attempts)
    suppressions.add(connection, dead_addresses)


def _pause_sender(connection: Connection, settlement: Settlement) -> int:
    assert settlement.report
    who = sender_pauses.SenderAt(settlement.lease.provider, settlement.delivery.account_id, settlement.delivery.sender)
    return sender_pauses.pause(connection, who, settlement.report.gravest().cause)


def _copy(delivery: Delivery) -> Delivery:
    recipients = [structs.replace(recipient, doubts=dict(recipient.doubts)) for recipient in delivery.recipients]
    return structs.replace(delivery, recipients=recipients, first_claims=dict(delivery.first_claims))
