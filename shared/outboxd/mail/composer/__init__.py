"""Turns stored content into a mail's bytes, the same ones on every attempt.

A provider may compare a retry with the first attempt, so any change to the output needs a new COMPOSER_VERSION.
"""

from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import format_datetime
from functools import lru_cache
from io import BytesIO
from itertools import starmap

from outboxd.mail import mime
from outboxd.mail.composer.header_lines import address_header, custom_header, subject_header
from outboxd.mail.composer.parts import body
from outboxd.mail.content import COMPOSER_VERSION, Content, RawMime
from outboxd.mail.headers import identity_headers, is_ours, merge_headers, unsubscribe_headers

__all__ = ["compose"]

_ONLY_DEFAULTS = "Auto-Submitted: auto-generated\r\n"


def compose(content: Content, notification_id: str, extra_headers: Mapping[str, str] = {}) -> bytes:
    """Return the whole mail, in lines that end in CRLF. It is not dot-stuffed.

    It is 7-bit unless it is raw, or an address in its headers has a non-ASCII local part. `extra_headers` must have
    passed `check_header_syntax`. They replace the caller's of the same name, but never one that we write.
    """
    if content.composer > COMPOSER_VERSION:
        raise ValueError(f"This mail needs composer version {content.composer}. Upgrade this worker.")
    if raw := content.raw:
        return b"".join((_raw_head(content, raw, notification_id, extra_headers), b"\r\n", raw.body))
    mail = BytesIO()  # It hands over its buffer without a copy, so a large file is never held in pieces as well.
    mail.write(_head(content, notification_id, extra_headers).encode())
    mail.writelines(body(content, f"=_{notification_id}"))
    return mail.getvalue()


def _head(content: Content, notification_id: str, extra_headers: Mapping[str, str]) -> str:
    recipients = address_header("To", content.to) + address_header("Cc", content.cc)
    # Filters distrust a mail that names no recipient.
    recipients = recipients or "To: undisclosed-recipients:;\r\n"
    identity = identity_headers(content, notification_id)
    custom = _ONLY_DEFAULTS
    if content.headers or extra_headers or content.written_by_person or content.unsubscribe_url:
        custom = "".join(starmap(custom_header, merge_headers(content, extra_headers).items()))
    return (
        f"Date: {_date(content.date)}\r\n"
        f"{address_header('From', [content.sender])}"
        f"{recipients}"
        f"{address_header('Reply-To', content.reply_to)}"
        f"{subject_header(content.subject)}"
        f"Message-ID: {identity['Message-ID']}\r\nX-Notification-Id: {notification_id}\r\n"
        f"{custom}MIME-Version: 1.0\r\n"
    )


def _raw_head(content: Content, raw: RawMime, notification_id: str, extra_headers: Mapping[str, str]) -> bytes:
    head, added = raw.head, ""
    if "date" in raw.missing:
        added += f"Date: {_date(content.date)}\r\n"
    if "from" in raw.missing:
        added += address_header("From", [content.sender])
    if "message-id" in raw.missing:
        added += f"Message-ID: {identity_headers(content, notification_id)['Message-ID']}\r\n"
    added += f"X-Notification-Id: {notification_id}\r\n"
    given = [*sorted(extra_headers.items()), *unsubscribe_headers(content).items()]
    if extra := {name.lower(): (name, value) for name, value in given if not is_ours(name)}:
        head = b"".join([field.line for field in mime.split(head)[0] if field.name not in extra])
        added += "".join(starmap(custom_header, extra.values()))
    return head + added.encode()


@lru_cache(maxsize=256)
def _date(unix_time: int) -> str:
    return format_datetime(datetime.fromtimestamp(unix_time, UTC))
