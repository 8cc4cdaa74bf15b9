"""How a provider's event changes a delivery.

A recipient only moves up one fixed ranking of states, so events may come in any order and any number of times.
"""

from datetime import datetime

from msgspec import Struct

from outboxd.delivery import transitions
from outboxd.delivery.model import ACCEPTED_BY_PROVIDER, Delivery, Recipient, RecipientState, State
from outboxd.delivery.results import CauseCode

SUPPRESSING = (CauseCode.NO_SUCH_MAILBOX, CauseCode.COMPLAINT)

_RANKS = {RecipientState.SENT: 1, RecipientState.DELIVERED: 2, RecipientState.BOUNCED: 3, RecipientState.COMPLAINED: 4}


class RecipientUpdate(Struct, frozen=True):
    """What became of one address. We write the cause ourselves, because the provider's text may quote the mail."""

    address: str
    state: RecipientState
    cause_code: CauseCode | None = None
    cause: str | None = None


class ProviderEvent(Struct, frozen=True):
    notification_id: str | None
    provider_message_id: str | None
    updates: list[RecipientUpdate]
    # Whom the provider took the mail for. None if it takes a request for all of its recipients or for none.
    taken_for: list[str] | None = None


def apply(delivery: Delivery, provider: str, event: ProviderEvent, now: datetime) -> list[Recipient]:
    """Apply the event, and return the recipients that changed."""
    updates = {update.address.lower(): update for update in event.updates}
    taken = _taken_with(delivery, provider, event)
    changed = []
    for recipient in delivery.recipients:
        update = updates.get(recipient.address.lower())
        # A "sent" counts only for the recipients that the attempt was for.
        if update is None or update.state is RecipientState.SENT:
            update = RecipientUpdate(recipient.address, RecipientState.SENT) if recipient.address in taken else None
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


def _taken_with(delivery: Delivery, provider: str, event: ProviderEvent) -> set[str]:
    """Return the addresses of each attempt, in doubt or under way, that this event shows the provider to have taken."""
    keys = {one.address: doubt.dedupe_key for one in delivery.recipients if (doubt := one.doubts.get(provider))}
    if delivery.lease and delivery.lease.provider == provider:
        envelope = delivery.envelope()
        keys = dict.fromkeys(envelope.addresses, envelope.dedupe_key) | keys
    named = {update.address.lower() for update in event.updates}
    proven = {key for address, key in keys.items() if address.lower() in named}
    listed = {address.lower() for address in (keys if event.taken_for is None else event.taken_for)}
    return {address for address, key in keys.items() if key in proven and address.lower() in listed}


def _release_if_sure(delivery: Delivery, now: datetime) -> None:
    """Release held mail if none of its pending recipients is in doubt any longer."""
    pending = delivery.pending()
    if delivery.state is State.HELD and pending and not any(recipient.doubts for recipient in pending):
        delivery.move_to(State.RETRYING, pending[0].cause_code, pending[0].cause)
        delivery.due_at = now


def _rank(one: RecipientUpdate | Recipient) -> tuple[int, bool, str]:
    return _RANKS.get(one.state, 0), one.cause_code is CauseCode.NO_SUCH_MAILBOX, one.cause or ""
