"""One attempt to post a message, and the checks that apply only if its key is new."""

from datetime import datetime, timedelta

import msgspec
from msgspec import Struct, structs

from outboxd.auth.principal import Principal
from outboxd.delivery.model import IfUnsure, Priority
from outboxd.errors import FieldError, Forbidden, InvalidFields
from outboxd.intake import idempotency
from outboxd.mail.addresses import parse_mailbox
from outboxd.mail.content import Content, envelope
from outboxd.mail.request import MessageRequest

TOKEN_FIELDS = frozenset({"text", "subject"})

_PRIORITIES = {priority.name.lower(): priority for priority in Priority}
_encode = msgspec.json.Encoder().encode


class Submission(Struct, gc=False):
    principal: Principal  # As it was last read. Whatever acts on it checks that it still is.
    key: str
    fingerprint: bytes
    request: MessageRequest
    request_id: str
    size: int  # Of the body, roughly. It bounds batches.
    # Chosen before the first try, so that after an unclear commit we know our own message when we see it.
    message_id: str = msgspec.field(default_factory=idempotency.new_id)


class Receipt(Struct, frozen=True, gc=False):
    id: str
    notification_id: str
    version: int
    accepted_at: datetime
    outcome: str

    @classmethod
    def of(cls, message_id: str, notification_id: str, accepted_at: datetime) -> "Receipt":
        return cls(message_id, notification_id, 1, accepted_at, "accepted")


class NewMessage(Struct, omit_defaults=True, gc=False):
    """The row of an admitted submission."""

    credential_version: str
    scope_id: int
    key: str
    fingerprint: str
    id: str
    notification_id: str
    account_id: int
    actor: str
    request_id: str
    size: int
    priority: Priority
    sensitive: bool
    sender: str
    addresses: list[str]
    if_unsure: IfUnsure | None = None
    send_at: datetime | None = None
    expires_at: datetime | None = None
    metadata: dict[str, str] | None = None
    content_at: int = 0  # Where its content begins among those of its batch.


def admit(submission: Submission) -> tuple[NewMessage, bytes]:
    """Fills in the defaults, and returns the row and the stored content.

    What this raises depends on the time and the account's settings, so it must never turn away a retry.
    """
    request, principal, now = submission.request, submission.principal, submission.principal.now()
    if request.sender and not principal.may_send_as(request.sender.address):
        raise Forbidden("from: this account may not send as that address. An operator can allow it or its domain.")
    content = request.content(
        sender=principal.default_sender, default_to=principal.default_recipients, date=int(now.timestamp())
    )
    if principal.user:
        content = _from_user(content, principal)
    addresses = envelope(content)
    if not addresses:
        raise InvalidFields([FieldError("to", "name a recipient: this account has no notify addresses")])
    document = _encode(content)
    message = NewMessage(
        principal.credential_version,
        principal.scope_id,
        submission.key,
        submission.fingerprint.hex(),
        submission.message_id,
        idempotency.notification_id(principal.scope, submission.key),
        principal.account_id,
        principal.actor,
        submission.request_id,
        len(document),
        _PRIORITIES[request.priority],
        request.sensitive,
        content.sender.address,
        addresses,
        request.if_unsure,
        request.send_at,
        _expiry(request, now),
        request.metadata or None,
    )
    return message, document


def _expiry(request: MessageRequest, now: datetime) -> datetime | None:
    field = "expires_in" if request.expires_in else "expires_at"
    expires_at = now + timedelta(seconds=request.expires_in) if request.expires_in else request.expires_at
    if expires_at and expires_at <= now:
        raise InvalidFields([FieldError(field, "is in the past")])
    if expires_at and request.send_at and expires_at <= request.send_at:
        raise InvalidFields([FieldError(field, "ends before send_at")])
    return expires_at


def _from_user(content: Content, principal: Principal) -> Content:
    """The user's name comes first, where their own text cannot stand."""
    return structs.replace(
        content,
        text=f"From user {principal.user}:\n\n{content.text}",
        reply_to=[parse_mailbox(principal.reply_to)] if principal.reply_to else [],
    )
