"""The body of a request to Resend: the same bytes for the same mail and envelope."""

from collections.abc import Mapping
from typing import Any

import msgspec

from outboxd.mail.addresses import format_mailbox
from outboxd.mail.content import Attachment, Mailbox
from outboxd.mail.headers import identity_headers, merge_headers
from outboxd_worker.providers.base import Mail


def payload(mail: Mail, provider_headers: Mapping[str, str]) -> bytes | None:
    """Return the JSON body, or None if Resend could not take this envelope without showing a Bcc recipient."""
    content = mail.content
    assert not content.raw  # The router never sends raw mail here.
    owed = dict.fromkeys(mail.envelope)
    to, cc, bcc = (_take(mailboxes, owed) for mailboxes in (content.to, content.cc, content.bcc))
    bcc += owed  # An address that no header names stays out of sight.
    # Resend has no envelope apart from the headers, and demands a `to`.
    if not to and cc:
        to, cc = cc, []
    elif not to and len(bcc) == 1:
        to, bcc = bcc, []
    elif not to:
        return None
    # It also sets its own Date and envelope sender, so `date` and `return_path` are not sent.
    headers = merge_headers(content, provider_headers)
    headers |= identity_headers(content, mail.notification_id)
    fields = {
        "from": format_mailbox(content.sender),
        "to": to,
        "cc": cc,
        "bcc": bcc,
        "reply_to": [format_mailbox(mailbox) for mailbox in content.reply_to],
        "subject": content.subject,
        "text": content.text,
        "html": content.html,
        "headers": dict(sorted(headers.items())),
        "attachments": [_attachment(file) for file in content.attachments],
        "tags": [{"name": "notification_id", "value": mail.notification_id}],
    }
    return msgspec.json.encode({name: value for name, value in fields.items() if value not in (None, [])})


def _take(mailboxes: list[Mailbox], owed: dict[str, None]) -> list[str]:
    taken = []
    for mailbox in mailboxes:
        if mailbox.address in owed:
            del owed[mailbox.address]
            taken.append(format_mailbox(mailbox))
    return taken


def _attachment(file: Attachment) -> dict[str, Any]:
    fields = {"filename": file.filename, "content_type": file.content_type, "content": file.base64}
    return fields | {"content_id": file.content_id} if file.content_id else fields
