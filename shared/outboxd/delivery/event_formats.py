"""Reads Resend's and Amazon SES's events. Fields and kinds of event that we have no use for are passed over."""

import re
from collections.abc import Iterable
from typing import Annotated, TypeVar
from uuid import UUID

import msgspec
from msgspec import Meta, Struct

from outboxd.delivery.bounces import proves_no_mailbox
from outboxd.delivery.model import RecipientState
from outboxd.delivery.provider_events import ProviderEvent, RecipientUpdate
from outboxd.delivery.results import CauseCode
from outboxd.errors import InvalidJson
from outboxd.mail.addresses import parse_mailbox

MAX_DIAGNOSTIC_LENGTH = 2000

Shape = TypeVar("Shape")
ProvidersId = Annotated[str, Meta(pattern=r"^[!-~]{1,255}\Z")]
Label = Annotated[str, Meta(pattern=r"^[\w .-]{0,64}\Z")]

_COMPLAINT = RecipientState.COMPLAINED, CauseCode.COMPLAINT, "complained of spam"
_REJECTION = RecipientState.BOUNCED, CauseCode.BOUNCED, "bounced: SES rejected it"
_STATUS = re.compile(r"\b[45]\.\d{1,3}\.\d{1,3}\b(?!\.\d)")
_SNS_LINK = re.compile(r"https://sns\.[a-z0-9-]+\.amazonaws\.com(\.cn)?/[!-~]{1,2000}")


class _ResendBounce(Struct, rename="camel"):
    type: Label = ""
    sub_type: Label | None = None
    diagnostic_code: list[str | None] | str | None = None


class _ResendData(Struct):
    email_id: ProvidersId
    to: list[str] = []
    tags: dict[str, str] | list[dict[str, str]] | None = None
    bounce: _ResendBounce = msgspec.field(default_factory=_ResendBounce)


class _ResendEnvelope(Struct):
    type: str
    data: msgspec.Raw


class _SesRecipient(Struct, rename="camel"):
    email_address: str
    action: str | None = None
    status: str | None = None
    diagnostic_code: str | None = None


class _SesBounce(Struct, rename="camel"):
    bounce_type: Label
    bounced_recipients: list[_SesRecipient]
    bounce_sub_type: Label | None = None


class _SesComplaint(Struct, rename="camel"):
    complained_recipients: list[_SesRecipient]
    complaint_feedback_type: str | None = None


class _SesDelivery(Struct):
    recipients: list[str]


class _SesMail(Struct, rename="camel"):
    message_id: ProvidersId
    destination: list[str] = []
    tags: dict[str, list[str]] = {}


class _SesEvent(Struct, rename="camel"):
    event_type: str = ""
    mail: _SesMail | None = None
    bounce: _SesBounce | None = None
    complaint: _SesComplaint | None = None
    delivery: _SesDelivery | None = None


class _SnsEnvelope(Struct, rename="pascal"):
    type: str = ""
    message: str | None = None
    subscribe_url: str = msgspec.field(default="", name="SubscribeURL")


def read_resend(body: bytes) -> ProviderEvent | None:
    envelope = _decode(body, _ResendEnvelope)
    if envelope.type not in ("email.sent", "email.delivered", "email.bounced", "email.complained"):
        return None
    data = _decode(envelope.data, _ResendData)
    addresses = _addresses(data.to)
    # An event that names several does not say which of them it is about, only that Resend took the mail.
    if envelope.type == "email.sent" or len(addresses) != 1:
        updates = [RecipientUpdate(address, RecipientState.SENT) for address in addresses]
    elif envelope.type == "email.delivered":
        updates = [RecipientUpdate(addresses[0], RecipientState.DELIVERED)]
    elif envelope.type == "email.complained":
        updates = [RecipientUpdate(addresses[0], *_COMPLAINT)]
    else:
        codes = data.bounce.diagnostic_code
        diagnostic = " ".join(filter(None, codes)) if isinstance(codes, list) else codes
        updates = [_bounce(addresses[0], data.bounce.type, data.bounce.sub_type, diagnostic or "")]
    tags = {tag.get("name"): tag.get("value") for tag in data.tags} if isinstance(data.tags, list) else data.tags
    return ProviderEvent(_notification_id(tags and tags.get("notification_id")), data.email_id, updates)


def read_sns(body: bytes) -> ProviderEvent | str | None:
    """Return the SES event in an SNS message, or the link that confirms a new subscription."""
    envelope = _decode(body, _SnsEnvelope)
    if envelope.type == "SubscriptionConfirmation":
        if not _SNS_LINK.fullmatch(envelope.subscribe_url):
            raise InvalidJson("SubscribeURL is not a link to Amazon SNS.")
        return envelope.subscribe_url
    if not envelope.type:  # The subscription has raw message delivery.
        return _read_ses(body)
    # SES greets a new topic in plain text.
    return _read_ses(envelope.message) if envelope.message and envelope.message.startswith("{") else None


def _read_ses(document: bytes | str) -> ProviderEvent | None:
    event = _decode(document, _SesEvent)
    if event.mail is None:
        return None
    destination = _addresses(event.mail.destination)
    if event.delivery:
        updates = [
            RecipientUpdate(address, RecipientState.DELIVERED) for address in _addresses(event.delivery.recipients)
        ]
    elif event.bounce:
        updates = [_ses_bounce(event.bounce, recipient) for recipient in event.bounce.bounced_recipients]
    elif event.complaint and event.complaint.complaint_feedback_type not in ("not-spam", "auth-failure"):
        addresses = _addresses(recipient.email_address for recipient in event.complaint.complained_recipients)
        updates = [RecipientUpdate(address, *_COMPLAINT) for address in addresses]
    elif event.event_type == "Reject":
        updates = [RecipientUpdate(address, *_REJECTION) for address in destination]
    elif event.event_type == "Send":
        updates = [RecipientUpdate(address, RecipientState.SENT) for address in destination]
    else:
        return None
    tag = next(iter(event.mail.tags.get("notification_id", [])), None)
    return ProviderEvent(_notification_id(tag), event.mail.message_id, updates, destination)


def _ses_bounce(bounce: _SesBounce, recipient: _SesRecipient) -> RecipientUpdate:
    [address] = _addresses([recipient.email_address])
    if recipient.action == "delayed":
        return RecipientUpdate(address, RecipientState.SENT)
    diagnostic = recipient.diagnostic_code or recipient.status or ""
    return _bounce(address, bounce.bounce_type, bounce.bounce_sub_type, diagnostic)


def _bounce(address: str, kind: str, sub_kind: str | None, diagnostic: str) -> RecipientUpdate:
    # An out-of-office reply comes as a general, transient bounce with no diagnostic.
    if (kind, sub_kind) == ("Transient", "General") and not diagnostic:
        return RecipientUpdate(address, RecipientState.SENT)
    words = diagnostic[:MAX_DIAGNOSTIC_LENGTH].lower().removeprefix("smtp;").split()
    reply = " ".join(word for word in words if "@" not in word)
    dead = kind == "Permanent" and (sub_kind == "NoEmail" or proves_no_mailbox(reply))
    status = _STATUS.search(reply)
    labels = " ".join(filter(None, [kind, sub_kind, status and status[0]])) or "no reason given"
    code, cause = (CauseCode.NO_SUCH_MAILBOX, "no such mailbox") if dead else (CauseCode.BOUNCED, "bounced")
    return RecipientUpdate(address, RecipientState.BOUNCED, code, f"{cause}: {labels}")


def _addresses(mailboxes: Iterable[str]) -> list[str]:
    """Return the addresses as we store them: without a name, and with the domain in ASCII."""
    addresses = []
    for mailbox in mailboxes:
        try:
            addresses.append(parse_mailbox(mailbox).address)
        except ValueError:  # Not one that we could have sent to, so it will match nobody.
            addresses.append(mailbox)
    return addresses


def _notification_id(tag: object) -> str | None:
    try:
        return str(UUID(str(tag)))
    except ValueError:  # Absent, or another application's tag of the same name.
        return None


def _decode(document: bytes | str | msgspec.Raw, shape: type[Shape]) -> Shape:
    try:
        return msgspec.json.decode(document, type=shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        cause = error if isinstance(error, msgspec.DecodeError) else "it is not readable JSON"
        raise InvalidJson(f"The body is not an event of this provider: {cause}.") from None
