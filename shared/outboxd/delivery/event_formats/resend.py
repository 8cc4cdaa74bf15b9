"""Resend's events."""

import msgspec
from msgspec import Struct

from outboxd.delivery.event_formats import ses, updates
from outboxd.delivery.event_formats.fields import (
    Label,
    NamedValues,
    ProvidersId,
    addresses_of,
    decode,
    notification_id,
    value_named,
)
from outboxd.delivery.provider_events import ProviderEvent, RecipientUpdate

_KINDS = {f"email.{kind}" for kind in ("sent", "delivered", "bounced", "complained", "failed", "suppressed")}


class _Bounce(Struct, rename="camel"):
    type: Label = ""
    sub_type: Label | None = None
    diagnostic_code: list[str | None] | str | None = None


class _Failure(Struct):
    reason: str = ""


class _Suppression(Struct):
    type: str = ""
    message: str = ""


class _Data(Struct):
    email_id: ProvidersId
    to: list[str] = []
    tags: NamedValues = None
    headers: NamedValues = None
    bounce: _Bounce = msgspec.field(default_factory=_Bounce)
    failed: _Failure = msgspec.field(default_factory=_Failure)
    suppressed: _Suppression = msgspec.field(default_factory=_Suppression)


class _Envelope(Struct):
    type: str
    data: msgspec.Raw


def read(body: bytes) -> list[ProviderEvent]:
    envelope = decode(body, _Envelope)
    if envelope.type not in _KINDS:
        return []
    data = decode(envelope.data, _Data)
    addresses = addresses_of(data.to)
    # A failure is the whole mail's. Any other event that names several does not say which of them it is about.
    kind = envelope.type if len(addresses) == 1 or envelope.type == "email.failed" else "email.sent"
    ours = notification_id(value_named("x-notification-id", data.headers), value_named("notification_id", data.tags))
    return [ProviderEvent(ours, data.email_id, [_update(kind, address, data) for address in addresses])]


def _update(kind: str, address: str, data: _Data) -> RecipientUpdate:
    match kind:
        case "email.delivered":
            return updates.delivered(address)
        case "email.complained":
            return updates.complained(address)
        case "email.bounced":
            codes = data.bounce.diagnostic_code
            diagnostic = " ".join(filter(None, codes)) if isinstance(codes, list) else codes
            return ses.bounce(address, data.bounce.type, data.bounce.sub_type, diagnostic or "")
        case "email.failed":
            return updates.dropped(address, data.failed.reason, permanent=False)
        case "email.suppressed":
            reason = data.suppressed.type or "on its suppression list"
            return updates.dropped(address, reason, data.suppressed.message, permanent=True)
    return updates.sent(address)
