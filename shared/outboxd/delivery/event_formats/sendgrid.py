"""SendGrid's events, which come in batches."""

import msgspec
from msgspec import Struct, field

from outboxd.delivery.event_formats import updates
from outboxd.delivery.event_formats.fields import Label, ProvidersId, address_of, decode, notification_id
from outboxd.delivery.provider_events import ProviderEvent, RecipientUpdate
from outboxd.errors import InvalidJson
from outboxd.runtime.logs import log

_KINDS = ("processed", "delivered", "bounce", "dropped", "spamreport", "unsubscribe", "group_unsubscribe")


class _Envelope(Struct):
    event: str = ""


class _Event(Struct):
    event: str
    email: str
    type: Label | None = None
    reason: str | None = None
    status: str | None = None
    bounce_classification: str | None = None
    sg_message_id: ProvidersId | None = None
    smtp_id: str | None = field(default=None, name="smtp-id")
    notification_id: object = None  # SendGrid puts a mail's unique arguments beside its own fields.


def read(body: bytes) -> list[ProviderEvent]:
    """Return the batch's events. One that cannot be read is left out, or it would hold back the rest for good."""
    events = []
    for item in decode(body, list[msgspec.Raw]):
        try:
            if decode(item, _Envelope).event in _KINDS:
                events.append(_event(decode(item, _Event)))
        except InvalidJson as error:
            log.warning("event.unreadable", cause=str(error))
    return events


def _event(event: _Event) -> ProviderEvent:
    # The ID in SendGrid's SMTP reply is the part before the first dot.
    theirs = event.sg_message_id and event.sg_message_id.partition(".")[0]
    return ProviderEvent(notification_id(event.notification_id, event.smtp_id), theirs, [_update(event)])


def _update(event: _Event) -> RecipientUpdate:
    address, reason = address_of(event.email), event.reason or ""
    match event.event:
        case "delivered":
            return updates.delivered(address)
        case "spamreport":
            return updates.complained(address)
        case "unsubscribe" | "group_unsubscribe":
            return updates.unsubscribed(address)
        case "dropped":
            return updates.dropped(address, reason, permanent=True)
        case "bounce":
            kind = event.type or "bounce"  # Or else "blocked" or "expired".
            diagnostic = reason if reason[:3].isdigit() else f"{event.status or ''} {reason}"
            no_mailbox = event.bounce_classification == "Invalid Address"
            return updates.bounced(address, kind, diagnostic, permanent=kind == "bounce", no_mailbox=no_mailbox)
    return updates.sent(address)
