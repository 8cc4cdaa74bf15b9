"""Reads MIME that a caller wrote: its header fields, address lists and decoded parts.

The `email` package reads a line at a time and rewrites what it parses. This leaves the work on each byte to C, and
keeps each field's bytes. All input has CRLF line ends.
"""

import binascii
import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from email.message import Message
from itertools import islice
from typing import NamedTuple

from outboxd.mail import encoded_words
from outboxd.mail.addresses import parse_mailbox
from outboxd.mail.content import Mailbox

MAX_HEAD = 128 * 1024
# These bound the time that a crafted mail can take to read. None of them refuses a mail.
MAX_PART_HEAD = 16 * 1024
MAX_DEPTH = 20
MAX_PARTS = 300
MAX_PARAMETERS = 1_000  # Characters of a Content-* header. The library's time grows with their square.

_NOT_CHARSETS = ("punycode", "idna", "unicode-escape", "raw-unicode-escape")  # The first two are very slow.
# Old syntax allows space before the colon, so "Bcc :" is a Bcc header to some readers.
_FIELD = re.compile(rb"([!-9;-~]+)[ \t]*:[^\n]*(?:\n[ \t][^\n]*)*\n?")
_COMMENT = r"\((?:[^()\\]|\\.|\((?:[^()\\]|\\.)*\))*\)"
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_ADDRESS_TOKEN = re.compile(rf'{_COMMENT}|<(?:{_QUOTED}|[^<>"])*>|(?:{_QUOTED}|\[[^\[\]"(]*\]|[^\s"(<,;:])+|\S')


class HeaderField(NamedTuple):
    name: str  # In lower case.
    line: bytes  # All of it as written, with its name, folds and line end.

    @property
    def value(self) -> str:
        data = self.line.partition(b":")[2].replace(b"\r\n", b"").strip()
        try:
            return data.decode()
        except UnicodeDecodeError:
            return data.decode("latin-1")


class Part(NamedTuple):
    content_type: str
    charset: str | None
    filename: str | None
    content_id: str | None  # Without angle brackets.
    data: bytes  # With its transfer encoding undone.

    def text(self) -> str:
        with suppress(LookupError, ValueError):
            if (codec := codecs.lookup(self.charset or "utf-8").name) not in _NOT_CHARSETS:
                return self.data.decode(codec, "replace").encode(errors="replace").decode()  # No lone surrogates.
        return self.data.decode(errors="replace")


def split(entity: bytes, limit: int = MAX_HEAD) -> tuple[list[HeaderField], bytes]:
    """Return the header fields and the body. As in Postfix, the body starts at the first line that is not a header."""
    fields, position = [], 0
    while position <= limit and (found := _FIELD.match(entity, position)):
        fields.append(HeaderField(found[1].decode().lower(), found[0]))
        position = found.end()
    return fields, entity[position + 2 if entity.startswith(b"\r\n", position) else position :]


def value_of(fields: list[HeaderField], name: str) -> str:
    return next((field.value for field in fields if field.name == name), "")


def mailboxes(value: str) -> list[Mailbox]:
    """Return every address that a reader might see in an address header, or raise ValueError.

    An address outside quotes counts even where it is meant as a name, so that a check of them all misses none.
    """
    found: list[Mailbox] = []
    name: list[str] = []
    for match in _ADDRESS_TOKEN.finditer(value):
        token = match[0]
        if token in ('"', "(", "<"):
            raise ValueError("has a quotation mark or bracket that is not closed")
        if token[0] == "<":
            address = parse_mailbox(token).address
            found.append(Mailbox(address, encoded_words.decode(" ".join(name).replace('"', "").replace("\\", ""))))
            name = []
        elif token in ",;:":
            name = []
        elif token[0] != "(":
            if "@" in re.sub(_QUOTED, "", token):
                found.append(parse_mailbox(token))
            else:
                name.append(token)
    return found


def parts(fields: list[HeaderField], body: bytes) -> Iterator[Part]:
    """Yield the leaves of the MIME tree in order. What lies past the limits is yielded whole, as one part."""
    waiting, room = [(fields, body, 0)], MAX_PARTS
    while waiting:
        fields, body, depth = waiting.pop()
        head = Message()
        for name in ("content-type", "content-disposition"):
            if value := value_of(fields, name):
                head[name] = value[:MAX_PARAMETERS]
        content_type = head.get_content_type()
        boundary = charset = filename = None
        with suppress(ValueError, TypeError):  # Malformed RFC 2231 parameters.
            boundary, charset, filename = head.get_boundary(), head.get_content_charset(), head.get_filename()
        children = []
        if depth < MAX_DEPTH and room > 0:
            if content_type.startswith("multipart/") and boundary:
                children = list(islice(_between(body, boundary.encode(errors="replace")), room + 1))
            elif content_type == "message/rfc822":
                children = [body]
        if 0 < len(children) <= room:
            room -= len(children)
            waiting += [(*split(child, MAX_PART_HEAD), depth + 1) for child in reversed(children)]
        else:
            data = _decoded(body, value_of(fields, "content-transfer-encoding").lower())
            content_id = value_of(fields, "content-id").strip("<>") or None
            yield Part(content_type, charset, filename and encoded_words.decode(filename), content_id, data)


def _between(body: bytes, boundary: bytes) -> Iterator[bytes]:
    body, start = b"\r\n" + body, None
    for line in re.finditer(rb"\r\n--%b(--)?[ \t]*(?=\r\n|\Z)" % re.escape(boundary), body):
        if start is not None:
            yield body[start : line.start()]
        if line[1]:
            return
        start = line.end() + 2
    if start is not None:
        yield body[start:]


def _decoded(body: bytes, encoding: str) -> bytes:
    if encoding == "base64":
        with suppress(binascii.Error):
            return binascii.a2b_base64(body + b"==")
    return binascii.a2b_qp(body) if encoding == "quoted-printable" else body
