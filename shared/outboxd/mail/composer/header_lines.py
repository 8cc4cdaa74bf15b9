"""Header lines: folding, encoded-words (RFC 2047) and file names (RFC 2231)."""

import re
from binascii import b2a_base64
from collections.abc import Iterator
from urllib.parse import quote

from outboxd.mail.addresses import format_mailbox
from outboxd.mail.content import Mailbox
from outboxd.mail.headers import MAX_LINE, can_fold, needs_encoding, words

_WIDTH = 78
_ENCODED_WORD_BYTES = 39  # Keeps a line within 76 columns, even after "Reply-To: ".
_FILENAME_SECTION_BYTES = 18  # The same, when each byte takes three.

_BRACKETED_TOKEN = re.compile(r"<[!-;=@-~]{1,900}>")
_PLAIN_FILENAME = re.compile(r"[ !#-\[\]-~]+")


def address_header(name: str, mailboxes: list[Mailbox]) -> str:
    if not mailboxes:
        return ""
    return f"{name}: " + ",\r\n ".join(map(_mailbox, mailboxes)) + "\r\n"


def subject_header(subject: str) -> str:
    if needs_encoding(subject) or not can_fold("Subject", subject):
        return f"Subject: {_encoded_words(subject)}\r\n"
    return _folded("Subject", subject, _WIDTH)


def custom_header(name: str, value: str) -> str:
    if not needs_encoding(value):
        # Programs read these, and not all of them unfold: fold only where the line would be illegal.
        return _folded(name, value, MAX_LINE)
    phrase, _, last = value.rpartition(" ")
    if _BRACKETED_TOKEN.fullmatch(last):  # As in List-Id, where only the phrase may be encoded.
        return f"{name}: {_encoded_words(phrase)}\r\n {last}\r\n"
    return f"{name}: {_encoded_words(value)}\r\n"


def disposition_header(disposition: str, filename: str) -> str:
    if _is_plain(filename):
        parameter = f'filename="{filename}"'
    else:
        sections = [quote(piece, safe="") for piece in _utf8_pieces(filename, _FILENAME_SECTION_BYTES)]
        sections[0] = f"utf-8''{sections[0]}"
        if len(sections) == 1:
            parameter = f"filename*={sections[0]}"
        else:
            parameter = ";\r\n ".join(f"filename*{number}*={section}" for number, section in enumerate(sections))
    return f"Content-Disposition: {disposition};\r\n {parameter}\r\n"


def name_parameter(filename: str) -> str:
    """Return Content-Type's `name`, for readers that lack RFC 2231. They expect encoded-words inside the quotes."""
    return f';\r\n name="{filename if _is_plain(filename) else _encoded_words(filename)}"'


def _is_plain(filename: str) -> bool:
    return _PLAIN_FILENAME.fullmatch(filename) is not None and "=?" not in filename


def _mailbox(mailbox: Mailbox) -> str:
    if not mailbox.name:
        return mailbox.address
    if not mailbox.name.isascii() or "=?" in mailbox.name:
        return f"{_encoded_words(mailbox.name)}\r\n <{mailbox.address}>"
    return format_mailbox(mailbox)


def _folded(name: str, value: str, width: int) -> str:
    line = f"{name}: {value}"
    if len(line) <= width:
        return f"{line}\r\n"
    first, *rest = words(value)
    lines = [f"{name}: {first}"]
    for word in rest:
        if len(lines[-1]) + len(word) <= width:
            lines[-1] += word
        else:
            lines.append(word)
    return "\r\n".join(lines) + "\r\n"


def _encoded_words(text: str) -> str:
    pieces = _utf8_pieces(text, _ENCODED_WORD_BYTES)
    return "\r\n ".join([f"=?utf-8?b?{b2a_base64(piece, newline=False).decode()}?=" for piece in pieces])


def _utf8_pieces(text: str, size: int) -> Iterator[bytes]:
    """Split text between characters, since readers decode each piece alone, and after a space if possible."""
    data, start = text.encode(), 0
    while len(data) - start > size:
        end = data.rfind(b" ", start, start + size) + 1 or start + size
        while data[end] & 0b1100_0000 == 0b1000_0000:
            end -= 1
        yield data[start:end]
        start = end
    yield data[start:]
