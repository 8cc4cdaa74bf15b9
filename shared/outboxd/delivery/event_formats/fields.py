"""Decodes an event, and reads the fields that all providers have: addresses and our ID."""

from collections.abc import Iterable
from typing import Annotated, Any, TypeVar
from uuid import UUID

import msgspec
from msgspec import Meta

from outboxd.errors import InvalidJson
from outboxd.mail.addresses import parse_mailbox

Shape = TypeVar("Shape")
ProvidersId = Annotated[str, Meta(pattern=r"^[!-~]{1,255}\Z")]
Label = Annotated[str, Meta(pattern=r"^[\w .-]{0,64}\Z")]
# Tags or headers: a map, or a list of objects with a name and a value.
NamedValues = dict[str, Any] | list[dict[str, Any]] | None


def decode(document: bytes | str | msgspec.Raw, shape: type[Shape]) -> Shape:
    try:
        return msgspec.json.decode(document, type=shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        cause = error if isinstance(error, msgspec.DecodeError) else "it is not readable JSON"
        raise InvalidJson(f"The body is not an event of this provider: {cause}.") from None


def address_of(mailbox: str) -> str:
    """Return the address as we store it: without a name, and with the domain in ASCII."""
    try:
        return parse_mailbox(mailbox).address
    except ValueError:  # Not one that we could have sent to, so it will match nobody.
        return mailbox


def addresses_of(mailboxes: Iterable[str]) -> list[str]:
    return [address_of(mailbox) for mailbox in mailboxes]


def value_named(wanted: str, values: NamedValues) -> Any:
    """Return the value of a tag or a header, whatever the case of its name."""
    if isinstance(values, list):
        values = {str(one.get("name")): one.get("value") for one in values}
    return next((value for name, value in (values or {}).items() if name.lower() == wanted), None)


def notification_id(*candidates: object) -> str | None:
    """Return the first candidate that has the form of our ID, alone or in a Message-ID."""
    for candidate in candidates:
        try:
            return str(UUID(str(candidate).strip("<> ").partition("@")[0]))
        except ValueError:  # Absent, or another application's.
            continue
    return None
