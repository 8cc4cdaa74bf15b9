"""Reads a `traceparent`, as W3C Trace Context defines it: version, trace ID, parent ID and flags."""

import re

_LENGTH = 55
# Neither ID may be all zeros. A later version may add fields, and ff is no version.
_TRACEPARENT = re.compile(
    r"(?!ff|00.{54})[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}(?:-.*)?", re.DOTALL
)


def parse_traceparent(given: object) -> str | None:
    """Return the traceparent's four fields, or None if it is not valid. The standard says to ignore a bad one."""
    valid = isinstance(given, str) and _TRACEPARENT.fullmatch(given.strip())
    return valid[0][:_LENGTH] if valid else None


def trace_id_of(traceparent: str) -> str:
    return traceparent[3:35]


def trace_fields(traceparent: str | None) -> dict[str, str]:
    """Return what a log line says of a trace, which is nothing if there is none."""
    return {"trace_id": trace_id_of(traceparent)} if traceparent else {}
