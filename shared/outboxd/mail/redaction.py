"""Replaces a person in a stored value, which is given as JSON.

The text is edited in place, because the database checks that the new value is the old one with parts replaced.
"""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from outboxd.mail import erased
from outboxd.mail.person import Person

# Columns and JSON fields that are replaced whole, by a hash.
IDENTIFIERS = frozenset({"key", "idempotency_key", "user_name", "header", "provider_message_id"})
# Text columns that hold JSON.
_DOCUMENTS = frozenset({"payload", "document"})

_STRING = r'"(?:[^"\\]|\\.)*+"'
_TOKEN = re.compile(rf"({_STRING})(\s*:)?")
_METADATA = re.compile(rf'"metadata": \{{(?:{_STRING}|[^"}}])*+\}}')


class Redaction(NamedTuple):
    """How one row is rewritten."""

    person: Person
    salt: str
    is_theirs: bool  # The row belongs to a message that names the person.

    def of(self, column: str, value: str) -> str:
        if column == "reply_to":
            return "null" if self.person.is_in(json.loads(value)) else value
        if self.is_theirs and column == "metadata":
            return "null"
        if column in _DOCUMENTS:
            old = json.loads(value)
            new = self._in_json("", _METADATA.sub('"metadata": {}', old) if self.is_theirs else old)
            return value if new == old else json.dumps(new, ensure_ascii=False)
        return self._in_json(column, value)

    def _in_json(self, field: str, document: str) -> str:
        def replace(token: re.Match[str]) -> str:
            nonlocal field
            old = json.loads(token[1])
            if token[2]:
                field, new = old, self.person.without_address(old, self.salt)
            else:
                new = self._in_string(field, old)
            return token[0] if new == old else json.dumps(new, ensure_ascii=False) + (token[2] or "")

        return _TOKEN.sub(replace, document)

    def _in_string(self, field: str, text: str) -> str:
        if field == "header" and self.is_theirs and self.person.address.lower() in text.lower():
            return erased.identifier(text)  # Such as reset-ada@example.org, which only looks like another address.
        if field in IDENTIFIERS:
            is_personal = not re.fullmatch(erased.PATTERN, text) and self.person.is_in_identifier(text, self.is_theirs)
            return erased.identifier(text) if is_personal else text
        text = self.person.without_address(text, self.salt)
        # Our codes, IDs and times have no spaces. They must stay readable, even for a person who is named Sent.
        return self.person.without_names(text) if " " in text or field == "reason" else text


def holds(person: Person, column: str, value: str, by_name: bool) -> bool:
    """Return whether a value has the person's address or, with `by_name`, their full name."""
    return any(
        person.is_in_identifier(text, by_name=False)
        if field in IDENTIFIERS
        else person.is_in(text) or (by_name and person.is_named_in(text))
        for field, text in _strings(column, json.loads(value) if column in _DOCUMENTS else value)
    )


def _strings(field: str, document: str) -> Iterator[tuple[str, str]]:
    """Yield each string with the name of its field."""
    for token in _TOKEN.finditer(document):
        text = json.loads(token[1])
        if token[2]:
            field = text
            yield "", text
        else:
            yield field, text
