"""A mail that its caller has composed. Only its headers are checked and edited; its body is kept byte for byte."""

import re
from dataclasses import dataclass
from functools import lru_cache

from outboxd.mail import encoded_words, mime
from outboxd.mail.composer.encodings import has_long_line, to_crlf, to_lf
from outboxd.mail.content import Mailbox, RawMime
from outboxd.mail.headers import MAX_ID, PROVIDER_CONTROL
from outboxd.mail.mime import HeaderField

MAX_RAW = 30 * 1024 * 1024
# RFC 5322 allows 998, but many programs write a paragraph of HTML as one line, and most relays take it.
MAX_RAW_LINE = 64 * 1024
MAX_SENDER_HEADER = 2_000
OPTION_PREFIX = "x-outboxd-"

_REMOVED = re.compile(
    rf"(resent-)?bcc|return-path|x-notification-id|idempotency-key|{OPTION_PREFIX}.*|{PROVIDER_CONTROL}"
)
_ADDED_IF_MISSING = ("date", "from", "message-id")
# What a saved mail may begin with: a byte order mark, and an mbox file's separator line.
_FILE_PREFIX = re.compile(rb"(?:\xef\xbb\xbf)?(?:From [^ \t:][^\n]* \d\d:\d\d[^\n]*\n)?")


@dataclass(slots=True, repr=False)
class RawMail:
    fields: list[HeaderField]
    body: bytes
    values: dict[str, HeaderField]  # The first field of each name.
    authors: tuple[Mailbox, ...]  # Those in From, then any in Sender.

    def value(self, name: str) -> str:
        return field.value if (field := self.values.get(name)) else ""

    def subject(self) -> str:
        return encoded_words.decode(self.value("subject"))

    def message_id(self) -> str | None:
        """Return its own Message-ID, if that is one that a person could search for."""
        given = self.value("message-id")
        word = given.partition("<")[2].partition(">")[0] or given
        return f"<{word}>" if word and len(word.encode()) <= MAX_ID and word.isprintable() else None

    def addressed(self, name: str) -> list[Mailbox]:
        """Return the mailboxes in every header of this name, or raise ValueError."""
        return [one for field in self.fields if field.name == name for one in _mailboxes(name, field.value)]

    def stored(self) -> RawMime:
        missing = [name for name in _ADDED_IF_MISSING if not self.value(name)]
        kept = [field.line for field in self.fields if not (field.name in missing or _REMOVED.fullmatch(field.name))]
        return RawMime.of(b"".join(kept), missing, self.body)


def parse_raw(data: bytes) -> RawMail:
    """Read a whole mail, or raise ValueError with a cause that repeats none of it."""
    if len(data) > MAX_RAW:
        raise ValueError(f"must have at most {MAX_RAW} bytes")
    if not data or data.isspace():
        raise ValueError("must not be empty")
    if b"\0" in data:
        raise ValueError("must not hold NUL bytes; encode binary parts in base64")
    data = _with_crlf(data)
    if has_long_line(data, MAX_RAW_LINE + len(b"\r")):
        raise ValueError(f"has a line of over {MAX_RAW_LINE} bytes; encode that part in quoted-printable or base64")
    prefix = _FILE_PREFIX.match(data)
    assert prefix
    fields, body = mime.split(data[prefix.end() :])
    if len(data) - len(body) > mime.MAX_HEAD:
        raise ValueError(f"must have at most {mime.MAX_HEAD} bytes of headers")
    return RawMail(fields, body, {field.name: field for field in reversed(fields)}, _authors(fields))


def _with_crlf(data: bytes) -> bytes:
    """End every line in CRLF. A relay might take a bare CR or LF beside a dot for the end of the mail."""
    lines = data.replace(b"\r", b"")
    if to_crlf(lines) != data:
        data = to_crlf(to_lf(data))
    return data if data.endswith(b"\n") else data + b"\r\n"


def _authors(fields: list[HeaderField]) -> tuple[Mailbox, ...]:
    authors: tuple[Mailbox, ...] = ()
    for name in ("from", "sender"):
        values = [field.value for field in fields if field.name == name]
        if len(values) > 1:
            raise ValueError(f"must have only one {name.title()} header")
        if values and values[0]:
            if len(values[0]) > MAX_SENDER_HEADER:
                raise ValueError(f"its {name.title()} header must have at most {MAX_SENDER_HEADER} characters")
            authors += _senders(name, values[0])
    return authors


@lru_cache(maxsize=1024)
def _senders(name: str, value: str) -> tuple[Mailbox, ...]:
    if not (found := _mailboxes(name, value)):
        raise ValueError(f"its {name.title()} header must hold an address, such as Ada <ada@example.com>")
    return tuple(found)


def _mailboxes(name: str, value: str) -> list[Mailbox]:
    try:
        return mime.mailboxes(value)
    except ValueError as error:
        raise ValueError(f"its {name.title()} header is not valid: {error}") from None
