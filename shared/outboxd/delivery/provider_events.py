"""How a provider's event changes a delivery.

A recipient only moves up one fixed ranking of states, so events may come in any order and any number of times.
"""

from collections.abc import Iterable
from datetime import datetime

from msgspec import Struct, structs

from outboxd.delivery import transitions
from outboxd.delivery.model import ACCEPTED_BY_PROVIDER, Delivery, Recipient, RecipientState, State
from outboxd.delivery.results import CauseCode

_RANKS = {RecipientState.SENT: 1, RecipientState.DELIVERED: 2, RecipientState.BOUNCED: 3, RecipientState.COMPLAINED: 4}
_BOUNCE_RANKS: dict[CauseCode | None, int] = {CauseCode.BOUNCED: 1, CauseCode.NO_SUCH_MAILBOX: 2}


class RecipientUpdate(Struct, frozen=True):
    """What became of one address. We write the cause ourselves, so that like outcomes can be grouped."""

    address: str
    state: RecipientState
    cause_code: CauseCode | None = None
    cause: str | None = None
    reply: str = ""  # The provider's own words.


class ProviderEvent(Struct, frozen=True):
    notification_id: str | None
    provider_message_id: str | None
    updates: list[RecipientUpdate]
    # Whom the provider took the mail for, if it says.
    taken_for: list[str] | None = None


def only_attempted(delivery: Delivery, provider: str, event: ProviderEvent, recorded: Iterable[str]) -> ProviderEvent:
    """Return the event without its updates for addresses that we never tried at this provider.

    `recorded` are the addresses of the finished attempts. An event can also overtake the reply to one under way.
    """
    under_way = delivery.envelope().addresses if delivery.lease and delivery.lease.provider == provider else []
    tried = {address.lower() for address in (*recorded, *under_way)}
    return structs.replace(event, updates=[update for update in event.updates if update.address.lower() in tried])


def apply(delivery: Delivery, provider: str, event: ProviderEvent, now: datetime) -> list[Recipient]:
    """Apply the event, and return the recipients that changed."""
    updates = {update.address.lower(): update for update in event.updates}
    taken = _taken_with(delivery, provider, event)
    changed = []
    for index, recipient in enumerate(delivery.recipients):
        update = updates.get(recipient.address.lower())
        # A "sent" counts only for the recipients that the attempt was for.
        if update is None or update.state is RecipientState.SENT:
            update = RecipientUpdate(recipient.address, RecipientState.SENT) if index in taken else None
        if update is None:
            continue
        was_in_doubt = recipient.doubts.pop(provider, None) is not None
        moves_up = _rank(update) > _rank(recipient)
        if moves_up:
            if recipient.state not in ACCEPTED_BY_PROVIDER:
                delivery.provider = provider
            recipient.move_to(update.state, update.cause_code, update.cause)
        if moves_up or was_in_doubt:
            changed.append(recipient)
    if changed:
        _release_if_sure(delivery, now)
        transitions.derive_state(delivery)
    return changed


def _taken_with(delivery: Delivery, provider: str, event: ProviderEvent) -> frozenset[int]:
    """Return the indexes of the recipients in doubt, or being sent to, that this event shows the provider to have.

    An event speaks for other recipients only if it lists them, or if they can only have been sent to together.
    """
    lease, recipients = delivery.lease, delivery.recipients
    under_way, all_or_nothing = frozenset[int](), False
    if lease and lease.provider == provider and lease.started:
        under_way, all_or_nothing = delivery.indexes_of(delivery.envelope().addresses), bool(lease.dedupe_seconds)
    unsure = under_way | {index for index, one in enumerate(recipients) if provider in one.doubts}

    def named(addresses: Iterable[str]) -> set[int]:
        wanted = {address.lower() for address in addresses}
        return {index for index, one in enumerate(recipients) if one.address.lower() in wanted}

    def with_others(index: int) -> frozenset[int]:
        if recipients[index].state in ACCEPTED_BY_PROVIDER:  # The event may be about the copy that we know of.
            return frozenset()
        possible = [recipients[index].sent_with] if recipients[index].doubts else []
        if index in under_way:
            possible.append(under_way if all_or_nothing else frozenset())
        return unsure & (frozenset.intersection(*possible) | {index}) if possible else frozenset()

    if event.taken_for is not None:
        return unsure & named(event.taken_for)
    # The event may be about any one of those that it names, so only what follows from each of them is certain.
    could_have_it = [
        index
        for index in named(update.address for update in event.updates)
        if index in unsure or recipients[index].state in ACCEPTED_BY_PROVIDER
    ]
    return frozenset.intersection(*map(with_others, could_have_it)) if could_have_it else frozenset()


def _release_if_sure(delivery: Delivery, now: datetime) -> None:
    """Release held mail if none of its pending recipients is in doubt any longer."""
    pending = delivery.pending()
    if delivery.state is State.HELD and pending and not any(recipient.doubts for recipient in pending):
        delivery.move_to(State.RETRYING, pending[0].cause_code, pending[0].cause)
        delivery.due_at = now


def _rank(one: RecipientUpdate | Recipient) -> tuple[int, int, str]:
    return _RANKS.get(one.state, 0), _BOUNCE_RANKS.get(one.cause_code, 0), one.cause or ""
