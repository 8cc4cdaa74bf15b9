"""Parses JSON strictly, so that a body has exactly one meaning."""

import codecs
import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import jiter

from outboxd.errors import InvalidJson, TooLarge
from outboxd.mail.validation import field_path

# A value of three bytes can take a hundred once it is parsed. This allows 1,000 for each mail of a full batch.
MAX_VALUES = 500_000

# Outside strings, each `[`, `{` and `,` comes before one value. Nothing here backtracks, so a match takes no memory.
_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_TOO_MANY_VALUES = re.compile(rb'(?:(?:[^"\[{,]++|%b)*+[\[{,]){%d}+' % (_STRING, MAX_VALUES + 1), re.DOTALL)
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_MAX_VALUES_SEARCHED = 20_000
_MAX_STEPS_SHOWN = 8

Location = tuple[str | int, ...]


def parse_json(body: bytes) -> Any:
    """Parse a body. Duplicate keys, NaN and lone surrogates raise InvalidJson, whose text repeats no value."""
    body = body.removeprefix(codecs.BOM_UTF8)
    if _has_too_many_values(body):
        raise TooLarge(f"The body may hold at most {MAX_VALUES:,} JSON values.")
    try:
        # Values stay out of jiter's string cache, where mail content would outlive its request.
        return jiter.from_json(body, allow_inf_nan=False, catch_duplicate_keys=True, cache_mode="keys")
    except ValueError as error:
        complaint = str(error)
    raise InvalidJson(f"The body is not valid JSON: {_explain(complaint, body)}.")


def _has_too_many_values(body: bytes) -> bool:
    """Counting bytes is quick, and clears nearly every body. The pattern then leaves out those inside strings."""
    return len(body) > MAX_VALUES and sum(map(body.count, b"[{,")) > MAX_VALUES and bool(_TOO_MANY_VALUES.match(body))


def _explain(complaint: str, body: bytes) -> str:
    if not body or body.isspace():
        return "it is empty"
    try:
        text = body.decode()
    except UnicodeDecodeError as error:
        return f"it must be UTF-8, and byte {error.start + 1} is not"
    cause, _, position = complaint.rpartition(" at line ")
    if cause.startswith("Detected duplicate key"):
        key = cause.partition('"')[2].removesuffix('"')
        cause = f"duplicate key {field_path([key])}"
    elif cause.startswith("recursion limit"):
        cause = "it is nested too deeply"
    elif cause == "expected value":
        cause = "expected a string, finite number, object, list, true, false or null"
    elif cause.endswith("hex escape"):
        cause = f"{_field_with_surrogate(text)} holds a lone surrogate, which is half of a character,"
    return f"{cause} at line {position}"


def _field_with_surrogate(text: str) -> str:
    """Name the field with a lone surrogate. The standard library's parser accepts those, so it can find one."""
    try:
        for location, value in islice(_walk(json.loads(text), ()), _MAX_VALUES_SEARCHED):
            if isinstance(value, str) and not value.isascii() and _SURROGATE.search(value):
                return field_path(location[:_MAX_STEPS_SHOWN])
    except (ValueError, RecursionError):
        pass  # There is a second fault further on.
    return "a string"


def _walk(value: Any, location: Location) -> Iterator[tuple[Location, Any]]:
    yield location, value
    if isinstance(value, dict):
        for key, item in value.items():
            yield location, key
            yield from _walk(item, (*location, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _walk(item, (*location, index))
