"""Amazon SES's events, which come through SNS."""

import re

import msgspec
from msgspec import Struct

from outboxd.delivery.event_formats import updates
from outboxd.delivery.event_formats.fields import (
    Label,
    NamedValues,
    ProvidersId,
    address_of,
    addresses_of,
    decode,
    notification_id,
    value_named,
)
from outboxd.delivery.provider_events import ProviderEvent, RecipientUpdate
from outboxd.errors import InvalidJson

_SNS_LINK = re.compile(r"https://sns\.[a-z0-9-]+\.amazonaws\.com(\.cn)?/[!-~]{1,2000}")


class _Recipient(Struct, rename="camel"):
    email_address: str
    action: str | None = None
    status: str | None = None
    diagnostic_code: str | None = None


class _Bounce(Struct, rename="camel"):
    bounce_type: Label
    bounced_recipients: list[_Recipient]
    bounce_sub_type: Label | None = None


class _Complaint(Struct, rename="camel"):
    complained_recipients: list[_Recipient]
    complaint_feedback_type: str | None = None
    complaint_sub_type: Label | None = None


class _Delivery(Struct):
    recipients: list[str]


class _Mail(Struct, rename="camel"):
    message_id: ProvidersId
    destination: list[str] = []
    tags: dict[str, list[str]] = {}
    headers: NamedValues = None


class _Event(Struct, rename="camel"):
    event_type: str = ""
    mail: _Mail | None = None
    bounce: _Bounce | None = None
    complaint: _Complaint | None = None
    delivery: _Delivery | None = None


class _SnsEnvelope(Struct, rename="pascal"):
    type: str = ""
    message: str | None = None
    subscribe_url: str = msgspec.field(default="", name="SubscribeURL")


def read(body: bytes) -> list[ProviderEvent] | str:
    """Return the SES event in an SNS message, or the link that confirms a new subscription."""
    envelope = decode(body, _SnsEnvelope)
    if envelope.type == "SubscriptionConfirmation":
        if not _SNS_LINK.fullmatch(envelope.subscribe_url):
            raise InvalidJson("SubscribeURL is not a link to Amazon SNS.")
        return envelope.subscribe_url
    if not envelope.type:  # The subscription has raw message delivery.
        return _read_event(body)
    # SES greets a new topic in plain text.
    return _read_event(envelope.message) if envelope.message and envelope.message.startswith("{") else []


def bounce(address: str, kind: str, sub_kind: str | None, diagnostic: str) -> RecipientUpdate:
    """Read a bounce in SES's terms, which Resend uses too."""
    # An out-of-office reply comes as a general, transient bounce with no diagnostic.
    if (kind, sub_kind) == ("Transient", "General") and not diagnostic:
        return updates.sent(address)
    name = f"{kind} {sub_kind or ''}"
    return updates.bounced(address, name, diagnostic, permanent=kind == "Permanent", no_mailbox=sub_kind == "NoEmail")


def _read_event(document: bytes | str) -> list[ProviderEvent]:
    event = decode(document, _Event)
    if (mail := event.mail) is None:
        return []
    destination = addresses_of(mail.destination)
    if event.delivery:
        found = [updates.delivered(address) for address in addresses_of(event.delivery.recipients)]
    elif event.bounce:
        found = [_bounced(event.bounce, recipient) for recipient in event.bounce.bounced_recipients]
    elif event.complaint and event.complaint.complaint_feedback_type not in ("not-spam", "auth-failure"):
        found = _complained(event.complaint)
    elif event.event_type == "Reject":
        found = [updates.dropped(address, "Reject", permanent=True) for address in destination]
    elif event.event_type == "Send":
        found = [updates.sent(address) for address in destination]
    else:
        return []
    ours = notification_id(value_named("x-notification-id", mail.headers), *mail.tags.get("notification_id", []))
    return [ProviderEvent(ours, mail.message_id, found, destination)]


def _bounced(report: _Bounce, recipient: _Recipient) -> RecipientUpdate:
    address = address_of(recipient.email_address)
    if recipient.action == "delayed":
        return updates.sent(address)
    diagnostic = recipient.diagnostic_code or recipient.status or ""
    return bounce(address, report.bounce_type, report.bounce_sub_type, diagnostic)


def _complained(report: _Complaint) -> list[RecipientUpdate]:
    addresses = addresses_of(recipient.email_address for recipient in report.complained_recipients)
    # Nobody complained of this mail: SES did not send it, because of an earlier complaint.
    if (sub_kind := report.complaint_sub_type or "").endswith("SuppressionList"):
        return [updates.dropped(address, sub_kind, permanent=True) for address in addresses]
    # SES lists every recipient at the domain that complained, so a list of several does not say who it was.
    return [(updates.complained if len(addresses) == 1 else updates.sent)(address) for address in addresses]
