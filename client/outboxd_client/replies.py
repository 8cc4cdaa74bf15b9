"""Parses HTTP replies. Their shape is checked, because a proxy may have answered instead of outboxd."""

import json
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple, TypeVar

from outboxd_client.results import FieldError, Problem, Receipt, Suppression, Token

T = TypeVar("T")

NOT_CONNECTED = "NOT_CONNECTED"
NO_REPLY = "NO_REPLY"
UNEXPECTED_REPLY = "UNEXPECTED_REPLY"

_WRONG_SHAPE = (ValueError, TypeError, KeyError, RecursionError)


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


def read(reply: Reply | Problem, success: int, build: Callable[[Any], T]) -> T | Problem:
    """Return `build(json)` if the reply has the `success` status and a valid body, or else a Problem."""
    if isinstance(reply, Problem):
        return reply
    with suppress(*_WRONG_SHAPE):
        document = None if reply.status == 204 else json.loads(reply.body)
        return build(document) if reply.status == success else _problem(reply, document)
    detail = f"The reply (HTTP {reply.status}) is not one that outboxd writes. Check the URL and any proxy."
    return Problem(UNEXPECTED_REPLY, detail, reply.status, retry_after=_retry_after(reply.headers))


def receipt(document: Any) -> Receipt:
    accepted_at = datetime.fromisoformat(document["accepted_at"])
    return Receipt(_text(document, "id"), _text(document, "notification_id"), accepted_at)


def token(document: Any) -> Token:
    return Token(_text(document, "token"), datetime.fromisoformat(document["expires_at"]))


def message(document: Any) -> dict[str, Any]:
    _text(document, "state")
    return dict(document)


def suppression(document: Any) -> Suppression:
    created_at = datetime.fromisoformat(document["created_at"])
    stream, erased = document.get("stream"), document.get("erased", False)  # An earlier server sends neither.
    return Suppression(
        _text(document, "address"), document["cause"], document["message_id"], created_at, stream, erased
    )


def page(name: str, build: Callable[[Any], T], document: Any) -> tuple[list[T], str | None]:
    """Return the items of the list called `name`, and the cursor of the next page."""
    return [build(item) for item in document[name]], document["next_cursor"]


def nothing(document: Any) -> None:
    pass


def _text(document: Any, name: str) -> str:
    value = document[name]
    if not value or not isinstance(value, str):
        raise TypeError(name)
    return value


def _problem(reply: Reply, document: Any) -> Problem:
    return Problem(
        code=_text(document, "code"),
        detail=document["detail"],
        status=reply.status,
        outcome=_text(document, "outcome"),
        errors=tuple(FieldError(error["field"], error["cause"]) for error in document.get("errors") or ()),
        request_id=document.get("request_id"),
        retry_after=_retry_after(reply.headers),
        message_id=document.get("id"),
    )


def _retry_after(headers: Mapping[str, str]) -> float | None:
    value = headers.get("retry-after", "")
    if value.replace(".", "", 1).isdecimal():
        return float(value)
    if (until := _http_date(value)) is None:
        return None
    # Subtract the server's Date where there is one, since our clock may be skewed.
    return max(0, until - (_http_date(headers.get("date", "")) or time.time()))


def _http_date(value: str) -> float | None:
    try:
        moment = parsedate_to_datetime(value)
    except (ValueError, OverflowError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
