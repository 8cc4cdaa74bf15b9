"""Makes deliveries, and moves them with the rules alone."""

from datetime import UTC, datetime, timedelta

from outboxd.delivery import transitions
from outboxd.delivery.attempts import AttemptResult
from outboxd.delivery.backoff import Backoff
from outboxd.delivery.model import Delivery, Lease, Priority, Recipient, RecipientState
from outboxd.delivery.results import SPLIT_ENVELOPE, Blame, RecipientOutcome, Result
from outboxd.delivery.transitions import RetryPolicy

START = datetime(2030, 1, 1, tzinfo=UTC)
POLICY = RetryPolicy(Backoff(5, 3600), give_up_seconds=86_400)
WINDOW = 1000  # Less its margin, 900 seconds.


def at(seconds):
    return START + timedelta(seconds=seconds)


def new_delivery(addresses="a", **fields):
    recipients = [Recipient(address, RecipientState.PENDING) for address in addresses]
    fixed = {"message_id": "m", "notification_id": "n", "account_id": 1, "sender": "s", "size": 1}
    return Delivery(**fixed, priority=Priority.NORMAL, state="queued", recipients=recipients, due_at=START, **fields)


def claim(delivery, when=0, provider="main", dedupe=None, identity=None):
    delivery.lease = Lease("token", provider, at(when), dedupe, identity)
    return delivery.lease


def attempt(delivery, *results, when=0, hint=None, blame=Blame.MAIL, **lease):
    """Claims and settles. One result stands for the whole envelope. Returns the envelope."""
    envelope = delivery.envelope()
    results = results * len(envelope.addresses) if len(results) == 1 else results
    outcomes = [
        one if one is SPLIT_ENVELOPE else RecipientOutcome(Result(one), one, one, hint, blame=blame) for one in results
    ]
    transitions.complete_attempt(
        delivery, AttemptResult(claim(delivery, when, **lease), envelope, outcomes), POLICY, at(when)
    )
    return envelope


def expire_lease(delivery, when=0, **lease):
    claim(delivery, when, **lease)
    transitions.expire_lease(delivery, POLICY, at(when))


def states(delivery):
    return [delivery.state, *(recipient.state for recipient in delivery.recipients)]
