"""A message's options as X-Outboxd-* headers, for senders that can set nothing but the mail itself."""

from contextlib import suppress
from typing import Any

from outboxd.errors import InvalidJson, invalid
from outboxd.mail import encoded_words
from outboxd.mail.raw import OPTION_PREFIX, RawMail
from outboxd.mail.strict_json import parse_json

_OPTIONS = ("priority", "stream", "sensitive", "if_unsure", "send_at", "expires_at", "expires_in", "metadata")
_LABEL_PREFIX = f"{OPTION_PREFIX}metadata-"
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def options_in(mail: RawMail) -> dict[str, Any]:
    """Return the options as a request's JSON would give them. They still have to be validated."""
    options: dict[str, Any] = {}
    labels = {}
    for field in mail.fields:
        if not field.name.startswith(OPTION_PREFIX):
            continue
        value = encoded_words.decode(field.value)
        option = field.name.removeprefix(OPTION_PREFIX).replace("-", "_")
        if field.name.startswith(_LABEL_PREFIX):
            labels[field.name.removeprefix(_LABEL_PREFIX)] = value
        elif option not in _OPTIONS:
            known = ", ".join(name.replace("_", "-").title() for name in _OPTIONS)
            raise invalid("raw", f"has an unknown X-Outboxd-* header; those known are {known}")
        elif value and options.setdefault(option, typed := _typed(option, value)) != typed:
            raise invalid(option, "is given twice, with different values")
    if labels and isinstance(metadata := options.setdefault("metadata", {}), dict):
        metadata.update(labels)
    return options


def _typed(option: str, value: str) -> object:
    """What cannot be converted stays text, and validation then names the fault."""
    if option == "sensitive":
        return _BOOLEANS.get(value.lower(), value)
    if option in ("expires_in", "metadata"):
        with suppress(InvalidJson):
            return parse_json(value.encode())
    return value
