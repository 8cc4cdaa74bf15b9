"""Reads names that a mail library has already encoded for a header (RFC 2047)."""

import re
from email.errors import HeaderParseError
from email.header import decode_header

from outboxd.mail.headers import check_one_line

_WORD = r"=\?[\w.:-]+\?[BbQq]\?[!->@-~]{0,4000}\?="
_RUN_OF_WORDS = re.compile(rf"{_WORD}(?:[ \t]*{_WORD})*", re.ASCII)
_FOLD = re.compile(r"(?<=\?=)\r?\n(?=[ \t])|\r?\n(?=[ \t]+=\?)")


def unfold(text: str) -> str:
    """Remove the line breaks that libraries put beside encoded-words. Any other line break stays."""
    return _FOLD.sub("", text) if "\n" in text else text


def decode(name: str) -> str:
    """Return the name decoded. Whatever does not decode to one line of text stays as it was written."""
    if "=?" not in name:
        return name
    return _RUN_OF_WORDS.sub(_decode_run, name).strip() or name


def _decode_run(run: re.Match[str]) -> str:
    # A whole run at once, because some libraries split a character between two words.
    try:
        return check_one_line("".join(data.decode(charset or "ascii") for data, charset in decode_header(run[0])))
    except (HeaderParseError, LookupError, ValueError):
        return run[0]
