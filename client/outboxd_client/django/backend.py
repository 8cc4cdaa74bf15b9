"""The email backend."""

import base64
import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from email import policy
from email.errors import HeaderParseError, InvalidHeaderDefect
from typing import Any, cast

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.mail import EmailMessage
from django.core.mail.backends.base import BaseEmailBackend
from django.db import DEFAULT_DB_ALIAS, Error, connections, transaction

from outboxd_client.django.options import options_for
from outboxd_client.keys import Name, key_from_name
from outboxd_client.message import Message
from outboxd_client.table import enqueue

MAX_RECIPIENTS = 50  # outboxd's limit for one message.

logger = logging.getLogger("outboxd_client.django")


class EmailBackend(BaseEmailBackend):
    """Inserts each mail into the outbox table. It is sent if and only if the current transaction commits."""

    def __init__(self, fail_silently: bool = False, *, database: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.fail_silently = fail_silently
        self.database: str = database or str(getattr(settings, "OUTBOXD_DATABASE", DEFAULT_DB_ALIAS))
        if connections[self.database].vendor != "postgresql":
            raise ImproperlyConfigured(
                f"outboxd's email backend needs PostgreSQL, which database {self.database!r} is not."
            )

    def send_messages(self, email_messages: Sequence[EmailMessage]) -> int:
        mails = [mail for mail in email_messages if mail.recipients()]
        rows = [row for mail in mails for row in _rows(mail)]
        try:
            # Without a savepoint, a silenced error would leave the caller's transaction unusable.
            with (
                transaction.atomic(self.database, savepoint=self.fail_silently),
                connections[self.database].cursor() as cursor,
            ):
                for key, message in rows:
                    enqueue(cursor, message, key=key)
        except Error as error:
            if not self.fail_silently:
                raise
            # A warning, because an error may be mailed to the admins, through this backend.
            logger.warning("Could not write %d mails to the outbox table (%s).", len(mails), type(error).__name__)
            return 0
        return len(mails)


def _rows(mail: EmailMessage) -> Iterator[tuple[Name | None, Message]]:
    """Yield a key and a message for each 50 recipients. All have the same MIME, as Django built it."""
    options = options_for(mail)
    key = options.pop("key", None)
    fields = options | {
        "raw": base64.b64encode(mail.message().as_bytes()).decode(),  # outboxd turns its line ends into CRLF.
        "return_path": _address(mail.from_email),
    }
    recipients = list(dict.fromkeys(map(_address, mail.recipients())))
    for start in range(0, len(recipients), MAX_RECIPIENTS):
        row_key = f"{key_from_name(key)}:{start}" if start and key is not None else key
        yield row_key, cast(Message, fields | {"to": recipients[start : start + MAX_RECIPIENTS]})


def _address(mailbox: object) -> str:
    """Return the address in `Name <address>`. Raise ValueError for a bad one, as Django's SMTP backend does."""
    text = str(mailbox).strip()  # It may be a lazy string.
    with suppress(HeaderParseError, ValueError, IndexError, AttributeError):  # Python's parser raises all of these.
        header = policy.default.header_factory("to", text)
        (address,) = header.addresses
        malformed = any(isinstance(defect, InvalidHeaderDefect) for defect in header.defects)
        if address.domain and not malformed and "\r" not in text and "\n" not in text:
            return str(address.addr_spec)
    raise ValueError(f"Invalid address {text!r}: give one address, as ada@example.com or Ada <ada@example.com>.")
