"""The setting `allow_recipients`: the only addresses and domains that a worker may send to."""

import json
import re
import unicodedata
from dataclasses import dataclass

from outboxd.mail.addresses import parse_address_or_domain

IS_EMPTY = "is empty. Remove it to send to everyone, or give [] to send to nobody"
_EXAMPLE = "such as ada@example.com or @example.com"


@dataclass(frozen=True)
class Allowlist:
    entries: frozenset[str]  # Each is an address or "@domain". With none, nobody is allowed.

    def allows(self, address: str) -> bool:
        address = _fold(address)
        return address in self.entries or f"@{address.rpartition('@')[2]}" in self.entries


def parse_allowlist(given: object) -> Allowlist:
    """Read a list, or text that holds JSON or entries with commas or spaces between them. Raise ValueError if bad."""
    entries = _split(given.strip()) if isinstance(given, str) else given
    if not isinstance(entries, list):
        raise ValueError(f"must be a list of addresses and domains, {_EXAMPLE}")
    return Allowlist(frozenset(_parse_entry(place, entry) for place, entry in enumerate(entries, 1)))


def _split(text: str) -> object:
    if text.startswith("["):
        try:
            return json.loads(text)
        except ValueError:
            raise ValueError("begins with [ but is not JSON. Put each entry in double quotes") from None
    if not (entries := re.findall(r"[^\s,;]+", text)):
        raise ValueError(IS_EMPTY)
    return entries


def _parse_entry(place: int, entry: object) -> str:
    try:
        return _fold(parse_address_or_domain(entry.strip() if isinstance(entry, str) else ""))
    except ValueError:
        raise ValueError(f"entry {place} must be one address or one whole domain, {_EXAMPLE}") from None


def _fold(address: str) -> str:
    return unicodedata.normalize("NFC", address).lower()
