"""Recognises one person in text, by their address and display names."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import email_validator

from outboxd.mail import erased
from outboxd.mail.addresses import parse_mailbox
from outboxd.mail.content import Mailbox

# Only alphabets that put spaces between words. In other scripts an address may touch the text around it.
_LETTER = r"0-9A-Za-z\u00c0-\u052f"
# Before an address comes no part of a longer one, though an escape of a URL may. After it comes no more of a domain.
_START = rf"(?:(?<![{_LETTER}_])(?<![{_LETTER}_][.+'-])|(?<=%[23][0ACDF]))"
_END = rf"(?![{_LETTER}]|[{_LETTER}-]*\.[{_LETTER}])"
_WORD = re.compile(r"[^\W_]+")
_NOTHING = "(?!)"


@dataclass(frozen=True)
class Person:
    address: str
    names: frozenset[str] = frozenset()
    # Other people's addresses that end with this one, as jim=bob@x.com does. In a link, that would be Bob's.
    lookalikes: frozenset[str] = frozenset()

    @classmethod
    def parse(cls, given: str) -> Self:
        """Read an address as people paste it, or raise ValueError."""
        mailbox = parse_mailbox(re.sub(r"(?i)(^|<)mailto:", r"\1", given.strip().rstrip(",;")))
        return cls(mailbox.address).known_from([mailbox])

    def known_from(self, mailboxes: Iterable[Mailbox]) -> Self:
        """Return this person with what these mailboxes add: their names, and addresses that are not theirs."""
        names, lookalikes = set(self.names), set(self.lookalikes)
        for mailbox in mailboxes:
            if not self.has_address(mailbox.address):
                lookalikes.update([mailbox.address] if self.is_in(mailbox.address) else [])
            elif len(name := self._address.sub("", mailbox.name).strip(" \t\"'()<>,")) > 1 and _WORD.search(name):
                names.add(name)
        unchanged = names == self.names and lookalikes == self.lookalikes
        return self if unchanged else replace(self, names=frozenset(names), lookalikes=frozenset(lookalikes))

    @cached_property
    def spellings(self) -> list[str]:
        """The ways to write the address, apart from letter case."""
        local_part, _, domain = self.address.lower().rpartition("@")
        local_parts = {unicodedata.normalize(form, local_part) for form in ("NFC", "NFD")}
        local_parts |= {local_part, local_part.strip('"')}
        domains = {domain}
        with suppress(email_validator.EmailNotValidError):
            domains.add(email_validator.validate_email(f"a@{domain}", check_deliverability=False).domain)
        plain = {f"{one}@{other}" for one in local_parts for other in domains}
        return sorted(plain | {one.replace("@", "%40").replace("+", "%2b") for one in plain})

    @cached_property
    def full_names(self) -> list[str]:
        """The names of several words. A single word is too common to search for by itself."""
        return sorted(name for name in self.names if len(name.split()) > 1)

    @cached_property
    def address_words(self) -> list[str]:
        return _WORD.findall(self.address.lower())

    def has_address(self, address: str) -> bool:
        return address.lower() in self.spellings

    def is_in(self, text: str) -> bool:
        return self._address.search(text) is not None

    def is_named_in(self, text: str) -> bool:
        return self._full_name.search(text) is not None

    def is_in_identifier(self, text: str, by_name: bool) -> bool:
        """Like `is_in`, for a key or a user's ID. A key cannot hold an @, so callers write ada.at.example.org."""
        if self.is_in(text):
            return True
        disguises = [] if "@" in text else [self.address_words]
        if by_name:  # The ada.lovelace of an address is a name too.
            local_part = _WORD.findall(self.address.rpartition("@")[0])
            disguises += [*map(_WORD.findall, self.names), local_part if len(local_part) > 1 else []]
        patterns = [r"[\W_]*(?:(?:at|40|dot)[\W_]*)?".join(map(re.escape, words)) for words in disguises if words]
        return any(re.search(rf"(?<![^\W_]){one}(?![^\W_])", text, re.IGNORECASE) for one in patterns)

    def without_address(self, text: str, salt: str) -> str:
        return self._address.sub(erased.address(self.address, salt), text)

    def without_names(self, text: str) -> str:
        return self._name_or_marker.sub(lambda found: found["marker"] or erased.NAME, text)

    @cached_property
    def _address(self) -> re.Pattern[str]:
        prefixes = {one[: -len(self.address)] for one in self.lookalikes if one.lower().endswith(self.address.lower())}
        not_theirs = "".join(f"(?<!{re.escape(prefix)})" for prefix in prefixes)
        return re.compile(f"{_START}{not_theirs}(?:{'|'.join(map(re.escape, self.spellings))}){_END}", re.IGNORECASE)

    @cached_property
    def _full_name(self) -> re.Pattern[str]:
        return re.compile(_any_name(self.full_names), re.IGNORECASE)

    @cached_property
    def _name_or_marker(self) -> re.Pattern[str]:
        return re.compile(f"(?P<marker>{erased.PATTERN})|{_any_name(self.names)}", re.IGNORECASE)


def _any_name(names: Iterable[str]) -> str:
    """Return a pattern for whole names, the longest first. It matches no part of anyone's address."""
    each = [r"\s+".join(map(re.escape, name.split())) for name in sorted(names, key=len, reverse=True)]
    return rf"(?<![{_LETTER}@])(?<![{_LETTER}][.-])(?:{'|'.join(each) or _NOTHING})(?![{_LETTER}]|[\w.+\"-]*@)"
