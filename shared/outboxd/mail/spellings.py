"""The other ways in which JSON libraries write a value. Each function returns the usual spelling, or its input.

None of them changes its input, because a request's fingerprint is taken from the document as it was posted.
"""

import json
from typing import Any


def none_if_empty(value: object) -> object:
    """Go writes a string that was never set as `""`."""
    return None if value == "" else value


def none_if_zero_time(value: object) -> object:
    """Go and .NET write a time that was never set as the first moment of year 1."""
    return None if isinstance(value, str) and value.startswith("0001-01-01T00:00:00") else none_if_empty(value)


def as_choice(value: object) -> object:
    """Java and .NET write an enum's member as `HIGH` or `High`."""
    return value.lower() or None if isinstance(value, str) else value


def as_text(value: object) -> object:
    """Numbers and booleans arrive unquoted from any language that does not declare its maps."""
    return json.dumps(value) if isinstance(value, int | float) else value


def as_whole_number(value: object) -> object:
    """Python, Ruby and Gson write a computed number of seconds as `900.0`."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def as_list(value: object) -> object:
    """PHP writes a list that has been filtered as `{"0": ..., "2": ...}`, and Lua writes an empty one as `{}`."""
    return list(value.values()) if isinstance(value, dict) and all(map(str.isdecimal, value)) else value


def as_text_map(value: object) -> object:
    """PHP writes an empty map as `[]`. An entry that is `null` is left out, as a field is."""
    if isinstance(value, dict):
        return {key: as_text(entry) for key, entry in value.items() if entry is not None}
    return {} if value == [] else value


def as_headers(value: object) -> object:
    """Go's and PSR-7's headers hold a list for each name, and mail libraries hold `References` as a list."""
    if not isinstance(value, dict):
        return value
    return {name: _header_value(name, entry) for name, entry in value.items()}


def _header_value(name: str, value: Any) -> object:
    if not isinstance(value, list) or not all(isinstance(entry, str) for entry in value):
        return value
    return " ".join(value) or None if len(value) <= 1 or name.lower() in ("references", "in-reply-to") else value
