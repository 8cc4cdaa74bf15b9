"""Postmark's events."""

from msgspec import Struct, field

from outboxd.delivery.event_formats import updates
from outboxd.delivery.event_formats.fields import (
    Label,
    NamedValues,
    ProvidersId,
    address_of,
    decode,
    notification_id,
    value_named,
)
from outboxd.delivery.provider_events import ProviderEvent, RecipientUpdate

# Postmark calls many things a bounce. Those not listed here are delays, automatic replies and the like.
_PERMANENT = {"HardBounce", "BadEmailAddress", "Blocked", "DMARCPolicy", "SpamNotification", "VirusNotification"}
_TEMPORARY = {"SoftBounce", "DnsError"}
_NOT_SENT = {"SMTPApiError", "ManuallyDeactivated", "Unconfirmed", "TemplateRenderingFailed"}


class _Envelope(Struct, rename="pascal"):
    record_type: str = ""


class _Event(Struct, rename="pascal"):
    message_id: ProvidersId | None = field(default=None, name="MessageID")
    type: Label = ""
    email: str | None = None
    recipient: str | None = None
    details: str | None = None
    metadata: NamedValues = None


def read(body: bytes) -> list[ProviderEvent]:
    if (kind := decode(body, _Envelope).record_type) not in ("Delivery", "Bounce", "SpamComplaint"):
        return []
    event = decode(body, _Event)
    ours = notification_id(value_named("notification_id", event.metadata))
    return [ProviderEvent(ours, event.message_id, [_update(kind, event)])]


def _update(kind: str, event: _Event) -> RecipientUpdate:
    address, details = address_of(event.email or event.recipient or ""), event.details or ""
    if kind == "Delivery":
        return updates.delivered(address)
    if "SpamComplaint" in (kind, event.type):
        return updates.complained(address)
    if event.type in _NOT_SENT:
        return updates.dropped(address, event.type, details, permanent=True)
    if event.type in _PERMANENT | _TEMPORARY:
        permanent, no_mailbox = event.type in _PERMANENT, event.type == "BadEmailAddress"
        return updates.bounced(address, event.type, details, permanent=permanent, no_mailbox=no_mailbox)
    return updates.sent(address)
