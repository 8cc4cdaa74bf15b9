"""Mailgun's events."""

import msgspec
from msgspec import Struct, field

from outboxd.delivery.event_formats import updates
from outboxd.delivery.event_formats.fields import Label, NamedValues, address_of, decode, notification_id, value_named
from outboxd.delivery.provider_events import ProviderEvent, RecipientUpdate

# The reasons for which Mailgun gives up after a time, though no server has refused the mail for good.
_GAVE_UP = ("old", "greylisted")


class Signature(Struct):
    timestamp: str | int = ""
    token: str = ""
    signature: str = ""


class _Envelope(Struct, rename="kebab"):
    signature: Signature = field(default_factory=Signature)
    event_data: msgspec.Raw = msgspec.Raw(b"{}")


class _Kind(Struct):
    event: str = ""


class _Status(Struct):
    code: int | str | None = None
    message: str | None = None
    description: str | None = None


class _Message(Struct):
    headers: NamedValues = None


class _Event(Struct, rename="kebab"):
    event: str
    recipient: str
    severity: Label | None = None
    reason: Label | None = None
    delivery_status: _Status = field(default_factory=_Status)
    message: _Message = field(default_factory=_Message)
    user_variables: NamedValues = None


def read_signature(body: bytes) -> Signature:
    return decode(body, _Envelope).signature


def read(body: bytes) -> list[ProviderEvent]:
    data = decode(body, _Envelope).event_data
    if decode(data, _Kind).event not in ("accepted", "delivered", "failed", "complained", "unsubscribed"):
        return []
    event = decode(data, _Event)
    ours = notification_id(
        value_named("notification_id", event.user_variables),
        value_named("x-notification-id", event.message.headers),
        value_named("message-id", event.message.headers),
    )
    return [ProviderEvent(ours, None, [_update(event)])]


def _update(event: _Event) -> RecipientUpdate:
    address = address_of(event.recipient)
    if event.event == "delivered":
        return updates.delivered(address)
    if event.event == "complained":
        return updates.complained(address)
    if event.event == "unsubscribed":
        return updates.unsubscribed(address)
    if event.event == "failed" and event.severity == "permanent":  # Mailgun retries a temporary failure.
        return _failure(address, event.reason or "", event.delivery_status)
    return updates.sent(address)


def _failure(address: str, reason: str, status: _Status) -> RecipientUpdate:
    code, words = str(status.code or ""), status.message or status.description or ""
    if reason.startswith("suppress-") or code in ("605", "607"):
        return updates.dropped(address, reason or code, words, permanent=True)
    diagnostic = words if code in words[:16] else f"{code} {words.removeprefix('smtp;')}"
    return updates.bounced(address, reason, diagnostic, permanent=reason not in _GAVE_UP)
