"""The `Retry-After` header of an HTTP response (RFC 9110, 10.2.3)."""

import re
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

MAX_WAIT_SECONDS = 86_400.0


def parse_retry_after(value: str | None, date: str | None = None) -> float | None:
    """Return the seconds to wait, a day at most, or None if the header is absent or unreadable.

    Pass the response's `Date` header too: a time is then read on the server's clock, so skew does not count.
    """
    if value is None:
        return None
    if re.fullmatch(r"\s*[0-9]+(\.[0-9]+)?\s*", value):
        return min(float(value), MAX_WAIT_SECONDS)
    if (until := _moment(value)) is None:
        return None
    now = _moment(date or "") or datetime.now(UTC)
    return min(max((until - now).total_seconds(), 0.0), MAX_WAIT_SECONDS)


def _moment(text: str) -> datetime | None:
    try:
        moment = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
