"""Decides what a submission becomes: a new message, a replay of an earlier receipt, or an error."""

import unicodedata
from datetime import datetime, timedelta
from typing import Any

import msgspec
from msgspec import structs

from outboxd.auth.principal import Principal, StreamRules
from outboxd.delivery.model import Priority
from outboxd.errors import Forbidden, IdempotencyConflict, IdempotencyExpired, Unavailable, invalid
from outboxd.intake import idempotency, raw_mail, unsubscribe_links
from outboxd.intake.model import NewMessage, Receipt, StoredReceipt, Submission
from outboxd.mail.addresses import parse_mailbox
from outboxd.mail.content import Content, Mailbox, envelope, features_needed
from outboxd.mail.headers import MESSAGE_ID
from outboxd.mail.request import MessageRequest
from outboxd.mail.validation import validate

TOKEN_FIELDS = frozenset({"text", "subject"})

_PRIORITIES = {priority.name.lower(): priority for priority in Priority}
# Hangul fillers and the empty Braille pattern count as letters and symbols, but show nothing.
_BLANK_SYMBOLS = "\u115f\u1160\u3164\uffa0\u2800"
_encode = msgspec.json.Encoder().encode


def parse_submission(
    principal: Principal, key: str, document: Any, request_id: str, size: int, traceparent: str | None = None
) -> Submission:
    """Validate a posted JSON document. These checks give the same answer on every retry."""
    request = validate(MessageRequest, document)
    if traceparent and not request.traceparent:
        request.traceparent = traceparent
    document.pop("traceparent", None)  # A retry may have another, so it is not part of the fingerprint.
    if principal.user and any(value is not None and name not in TOKEN_FIELDS for name, value in document.items()):
        raise Forbidden("A user's token can only send `text` and `subject`.")
    if request.raw:
        request = raw_mail.with_option_headers(request, document)
        return Submission(principal, key, raw_mail.fingerprint(request, document), request, request_id, size)
    return Submission(principal, key, idempotency.fingerprint(document), request, request_id, size)


def admit(submission: Submission, public_url: str | None) -> tuple[NewMessage, bytes]:
    """Fill in the account's defaults, and return the message's row and its content.

    The errors here apply only to a key with no receipt: an earlier time, setting or release may have accepted it.
    """
    request, principal, now = submission.request, submission.principal, submission.principal.now()
    for author in request.raw.authors if request.raw else (request.sender,):
        require_allowed(principal, "from", author)
    require_allowed(principal, "return_path", request.return_path)
    stream = _stream_rules(principal, request.stream) if request.stream else None
    content = request.content(
        sender=principal.default_sender, default_to=principal.default_recipients, date=int(now.timestamp())
    )
    if principal.user:
        content = _from_user(content, submission)
    if not (addresses := envelope(content)):
        raise invalid("to", "name a recipient: this account has no notify addresses")
    if request.stream and stream and stream["unsubscribe"]:
        link = unsubscribe_links.link_for(submission, request.stream, addresses, public_url)
        content = structs.replace(content, unsubscribe_url=link)
    document = _encode(content)
    message = NewMessage(
        credential_version=principal.credential_version,
        scope_id=principal.scope_id,
        key=submission.key,
        fingerprint=submission.fingerprint.hex(),
        id=submission.message_id,
        notification_id=idempotency.notification_id(principal, submission.key),
        account_id=principal.account_id,
        actor=principal.actor,
        request_id=submission.request_id,
        size=len(document),
        priority=_PRIORITIES[request.priority or (stream["priority"] if stream else "normal")],
        sensitive=request.sensitive,
        sender=content.sender.address,
        addresses=addresses,
        if_unsure=request.if_unsure,
        send_at=request.send_at,
        expires_at=_expiry(request, now, submission.inserted_at),
        metadata=request.metadata or None,
        message_id_header=content.headers.get(MESSAGE_ID),
        needs=features_needed(content),
        stream=request.stream,
        traceparent=request.traceparent,
    )
    return message, document


def require_allowed(principal: Principal, field: str, sender: Mailbox | None) -> None:
    if sender and not principal.may_send_as(sender.address):
        raise Forbidden(f"{field}: this account may not send as that address. An operator can allow it or its domain.")


def receipt_of(stored: StoredReceipt, principal: Principal) -> Receipt:
    """Return a stored receipt as its client sees it, or raise IdempotencyExpired."""
    if stored.expired:
        raise IdempotencyExpired(stored.message_id)
    notification_id = stored.notification_id or idempotency.notification_id(principal, stored.key)
    return Receipt.of(stored.message_id, notification_id, stored.accepted_at)


def replay(stored: StoredReceipt, submission: Submission) -> Receipt:
    """Return the receipt for a retry. Raise an error if the key was used for a different body."""
    receipt = receipt_of(stored, submission.principal)
    if stored.fingerprint == submission.fingerprint:
        return receipt
    if stored.fingerprint and not stored.fingerprint.startswith(idempotency.FINGERPRINT_VERSION):
        raise Unavailable("This key was accepted by a newer release, whose fingerprint this one cannot compare.")
    raise IdempotencyConflict("This idempotency key was used for a different message. A new message needs a new key.")


def _stream_rules(principal: Principal, name: str) -> StreamRules:
    if name not in principal.streams:
        raise invalid("stream", f"this account has no stream named {name}. An operator can create it")
    return principal.streams[name]


def _expiry(request: MessageRequest, now: datetime, inserted_at: datetime | None) -> datetime | None:
    """Return when the message expires. A row may have done so in its table, and then becomes an expired message."""
    field = "expires_in" if request.expires_in else "expires_at"
    expires_at = (inserted_at or now) + timedelta(0, request.expires_in) if request.expires_in else request.expires_at
    if expires_at and expires_at <= now and not inserted_at:
        raise invalid(field, "is in the past")
    if expires_at and request.send_at and expires_at <= request.send_at:
        raise invalid(field, "ends before send_at")
    return expires_at


def _from_user(content: Content, submission: Submission) -> Content:
    """Put the user's ID before their text and their reference after it, where the text cannot forge them."""
    principal, text = submission.principal, content.text or ""
    if not any(map(_is_visible, text[:1])) and not any(map(_is_visible, set(text))):  # The first nearly always is.
        raise invalid("text", "must not be blank")
    return structs.replace(
        content,
        text=f"From user {principal.user}:\n\n{text}\n\nReference: {submission.message_id}",
        reply_to=[parse_mailbox(principal.reply_to)] if principal.reply_to else [],
        written_by_person=True,
    )


def _is_visible(character: str) -> bool:
    category = unicodedata.category(character)
    return category[0] not in "ZM" and category not in ("Cc", "Cf") and character not in _BLANK_SYMBOLS
