"""What is special about accepting raw MIME: its option headers, its idempotency key and its fingerprint."""

import hashlib
from typing import Any

from outboxd.auth.principal import Principal
from outboxd.intake import idempotency
from outboxd.intake.model import Submission
from outboxd.mail import encoded_words, mime
from outboxd.mail.option_headers import options_in
from outboxd.mail.raw import RawMail
from outboxd.mail.request import MessageRequest
from outboxd.mail.validation import validate
from outboxd.runtime.ids import new_id

_MAIL_AND_ENVELOPE = ("raw", "to", "cc", "bcc", "return_path")
# A signature holds the time of signing, so a retry has a new one.
_SIGNATURES = ("application/pkcs7-signature", "application/x-pkcs7-signature", "application/pgp-signature")


def with_option_headers(request: MessageRequest, document: dict[str, Any]) -> MessageRequest:
    """Return the request with the options that its mail's headers set. The document's own fields outrank them."""
    assert request.raw
    if not (options := options_in(request.raw)):
        return request
    if request.expires_at or request.expires_in:
        options = {name: value for name, value in options.items() if not name.startswith("expires_")}
    # A library may write a field that was never set as "" or as a zero time. Validation has made those None.
    unset = {name for name in options if getattr(request, name) is None}
    given = {name: value for name, value in document.items() if value is not None and name not in unset}
    return validate(MessageRequest, options | given | {"raw": request.raw, "traceparent": request.traceparent})


def fingerprint(request: MessageRequest, document: dict[str, Any]) -> bytes:
    """Hash what the mail says. A library that retries makes a new Date, Message-ID and boundaries, so not those."""
    mail = request.raw
    assert mail
    parts = [
        (part.content_type, ascii(part.filename), hashlib.sha256(part.data).hexdigest())
        for part in mime.parts(mail.fields, mail.body)
        if part.content_type not in _SIGNATURES
    ]
    options = {name: value for name, value in document.items() if value is not None and name not in _MAIL_AND_ENVELOPE}
    return idempotency.fingerprint([_envelope(request), mail.subject(), parts, options])


def smtp_submission(
    principal: Principal, mail: RawMail, sender: str, recipients: list[str], request_id: str
) -> Submission:
    """Return the submission for a mail that came with an SMTP envelope. Its key comes from the mail itself."""
    document = {"raw": mail, "return_path": sender, "to": recipients}
    request = with_option_headers(validate(MessageRequest, document), document)
    if name := encoded_words.decode(mail.value("idempotency-key")):  # Libraries encode a long or non-ASCII one.
        key, hashed = idempotency.key_from_name(_unquoted(name)), fingerprint(request, document)
    else:
        # A Message-ID alone is no key, because some programs reuse one for different mails.
        key = _digest(request, mail) if mail.value("message-id") and mail.value("date") else new_id()
        hashed = idempotency.fingerprint(key)
    return Submission(principal, key, hashed, request, request_id, len(mail.body))


def _unquoted(name: str) -> str:
    return name[1:-1] if len(name) > 2 and name[0] == name[-1] == '"' else name


def _envelope(request: MessageRequest) -> list[object]:
    assert request.raw
    authors = [mailbox.address for mailbox in request.raw.authors]
    sender = [request.return_path.address] if request.return_path else authors[:1]
    return [sender, authors, sorted({mailbox.address for mailbox in (*request.to, *request.cc, *request.bcc)})]


def _digest(request: MessageRequest, mail: RawMail) -> str:
    digest = hashlib.sha256(idempotency.fingerprint(_envelope(request)))
    digest.update(b"".join([field.line for field in mail.fields if field.name != "traceparent"]) + b"\r\n")
    digest.update(mail.body)
    return digest.hexdigest()
