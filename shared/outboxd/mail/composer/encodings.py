"""Transfer encodings, with the work on each byte left to C."""

import re
import struct
from binascii import b2a_qp
from collections.abc import Iterator

from outboxd.mail.headers import MAX_LINE

_BASE64_LINE = 76
_BASE64_BLOCK = 256 * _BASE64_LINE
_SPACE_ENDS_LINE = re.compile(rb"\n(?<=[ \t]\n)")
_PRINTABLE = bytes([*b"\t\n", *range(32, 127)]).replace(b"=", b"")


def to_lf(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def to_crlf(data: bytes) -> bytes:
    return data.replace(b"\n", b"\r\n")


def is_7bit(data: bytes) -> bool:
    """Return whether lines that end in LF may be sent with no encoding."""
    return not has_long_line(data, MAX_LINE) and data.isascii() and b"\0" not in data


def has_long_line(data: bytes, limit: int) -> bool:
    """Return whether more than `limit` bytes come before some LF."""
    start = 0
    while len(data) - start > limit:
        start = data.rfind(b"\n", start, start + limit + 1) + 1
        if not start:
            return True
    return False


def is_mostly_printable(data: bytes) -> bool:
    """Return whether quoted-printable, at three bytes for each escape, is about as short as base64."""
    return len(data.translate(None, _PRINTABLE)) * 6 < len(data)


def quoted_printable(data: bytes) -> bytes:
    """Encode lines that end in LF."""
    encoded = b2a_qp(data)
    if _SPACE_ENDS_LINE.search(data):  # b2a_qp escapes it without counting the two columns that this adds.
        encoded = encoded.replace(b"=20\n", b"=\n=20\n").replace(b"=09\n", b"=\n=09\n")
    return to_crlf(encoded)


def base64_lines(digits: str) -> Iterator[bytes]:
    """Break base64 into lines, a block at a time, so that a large file is never copied whole."""
    for start in range(0, len(digits), _BASE64_BLOCK):
        block = digits[start : start + _BASE64_BLOCK].encode()
        full_lines, rest = divmod(len(block), _BASE64_LINE)
        layout = f"{_BASE64_LINE}s" * full_lines + (f"{rest}s" if rest else "")
        yield b"\r\n".join((*struct.unpack(layout, block), b""))
