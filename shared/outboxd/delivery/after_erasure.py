"""Keeps results and events that come after an erasure from writing the person back."""

from msgspec import structs

from outboxd.delivery.attempts import AttemptResult
from outboxd.delivery.model import Delivery
from outboxd.delivery.provider_events import ProviderEvent
from outboxd.delivery.results import RecipientOutcome
from outboxd.mail import erased


def stored_address(delivery: Delivery, address: str) -> str:
    """Return the address as this delivery has it, which is a placeholder if its owner was erased."""
    if delivery.erased and delivery.indexes_of([placeholder := erased.address(address, delivery.message_id)]):
        return placeholder
    return address


def late_attempt(delivery: Delivery, attempt: AttemptResult) -> AttemptResult:
    """Return the attempt with only its results, because a reply may quote anything that was erased."""
    if not delivery.erased:
        return attempt
    addresses = [stored_address(delivery, address) for address in attempt.envelope.addresses]
    outcomes = [
        RecipientOutcome(one.result, erased.NAME, erased.NAME, provider_message_id=one.provider_message_id)
        for one in attempt.outcomes
    ]
    return structs.replace(attempt, envelope=structs.replace(attempt.envelope, addresses=addresses), outcomes=outcomes)


def late_event(delivery: Delivery, event: ProviderEvent) -> ProviderEvent:
    updates = [structs.replace(update, address=stored_address(delivery, update.address)) for update in event.updates]
    taken_for = event.taken_for and [stored_address(delivery, address) for address in event.taken_for]
    return structs.replace(event, updates=updates, taken_for=taken_for)
