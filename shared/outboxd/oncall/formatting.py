"""Formats counts, times and untrusted text for people."""

import re
import unicodedata
from collections.abc import Mapping
from datetime import datetime

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_SPAN = re.compile(
    r"(\d{1,9}(?:\.\d+)?) *(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?|rs?)?|d(?:ays?)?|w(?:eeks?)?) *"
)
# Soft hyphens, joiners and the tags of flags are ordinary parts of words and emoji.
_IN_WORDS = re.compile("[\u00ad\u200c\u200d\U000e0020-\U000e007f]")


def mail_owner(account: str, stream: str | None) -> str:
    return f"the stream {stream} of {account}" if stream else account


def counted(count: int, noun: str = "message") -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    whole = max(0, round(seconds))
    for unit, size, small_unit, small_size in (("d", 86_400, "h", 3600), ("h", 3600, "m", 60), ("m", 60, "s", 1)):
        if whole >= size:
            rest = whole % size // small_size
            return f"{whole // size}{unit} {rest}{small_unit}" if rest else f"{whole // size}{unit}"
    return f"{whole}s"


def parse_span(given: str) -> float | None:
    """Return the seconds in "90s", "2h", "1h30m" or "2 days", or None if it is not a span."""
    spans = given.strip().lower().removesuffix("ago")
    if not spans or _SPAN.sub("", spans):
        return None
    return sum(float(amount) * _UNITS[unit[0]] for amount, unit in _SPAN.findall(spans))


def relative(moment: datetime, now: datetime) -> str:
    seconds = (now - moment).total_seconds()
    return f"{duration(seconds)} ago" if seconds >= 0 else f"in {duration(-seconds)}"


def timestamp(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S}Z"


def pairs(detail: Mapping[str, object] | None) -> str:
    return ", ".join(f"{name}={value}" for name, value in (detail or {}).items() if value not in (None, ""))


def visible(text: str) -> str:
    """Spell out control characters, so that no text can move a cursor or reverse a line."""
    if text.isprintable():
        return text
    return "".join(ascii(character)[1:-1] if _is_control(character) else character for character in text)


def _is_control(character: str) -> bool:
    return unicodedata.category(character) in ("Cc", "Cf", "Cs", "Zl", "Zp") and not _IN_WORDS.match(character)
