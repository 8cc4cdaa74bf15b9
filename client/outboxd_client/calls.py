"""The API calls other than sending. Each makes one attempt, and raises ApiError unless it succeeds."""

import time
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any, TypeAlias, TypedDict, TypeVar
from urllib.parse import quote, urlencode

from outboxd_client import replies
from outboxd_client.budget import Budget
from outboxd_client.message import encode, encode_time
from outboxd_client.results import ApiError, Problem, Receipt, Suppression, Token
from outboxd_client.steps import Exchange, Steps

T = TypeVar("T")

PAGE_SIZE = 200

Page: TypeAlias = tuple[list[T], str | None]  # The items, and the cursor of the next page.


class MessageFilter(TypedDict, total=False):
    state: str | Sequence[str] | None  # Any of these.
    stream: str
    recipient: str | None
    metadata: Mapping[str, str] | None  # All of these.
    since: datetime | str | None
    until: datetime | str | None


def get_message(budget: Budget, message_id: str) -> Steps[dict[str, Any]]:
    return _call(budget, "GET", f"/v1/messages/{_path_segment(message_id)}", 200, replies.message)


def cancel_message(budget: Budget, message_id: str) -> Steps[dict[str, Any]]:
    return _call(budget, "POST", f"/v1/messages/{_path_segment(message_id)}/cancel", 200, replies.message)


def erase_message(budget: Budget, message_id: str) -> Steps[None]:
    return _call(budget, "DELETE", f"/v1/messages/{_path_segment(message_id)}", 204, replies.nothing)


def list_messages(budget: Budget, filters: MessageFilter, cursor: str | None) -> Steps[Page[dict[str, Any]]]:
    for name in filters.keys() - MessageFilter.__optional_keys__:
        raise TypeError(f"{name!r} is not a filter. Use: {', '.join(MessageFilter.__annotations__)}.")
    labels = [f"{name}:{value}" for name, value in (filters.get("metadata") or {}).items()]
    return _page(budget, "messages", replies.message, {**filters, "metadata": labels, "cursor": cursor})


def list_suppressions(budget: Budget, stream: str | None, cursor: str | None) -> Steps[Page[Suppression]]:
    return _page(budget, "suppressions", replies.suppression, {"stream": stream, "cursor": cursor})


def find_suppression(budget: Budget, address: str, stream: str | None) -> Steps[Suppression | None]:
    found, _ = yield from _page(budget, "suppressions", replies.suppression, {"address": address})
    return next((one for one in found if one.stream in (None, stream and stream.strip().lower())), None)


def add_suppression(budget: Budget, address: str, cause: str | None, stream: str | None) -> Steps[Suppression]:
    body = encode(_given({"address": address, "cause": cause, "stream": stream}))
    return _call(budget, "POST", "/v1/suppressions", 200, replies.suppression, body)


def remove_suppression(budget: Budget, address: str, stream: str | None) -> Steps[None]:
    query = "" if stream is None else f"?{urlencode({'stream': stream})}"
    return _call(budget, "DELETE", f"/v1/suppressions/{_path_segment(address)}{query}", 204, replies.nothing)


def find_receipt(budget: Budget, key: str) -> Steps[Receipt | None]:
    try:
        return (yield from _call(budget, "GET", f"/v1/receipts/{_path_segment(key)}", 200, replies.receipt))
    except ApiError as error:
        if error.problem.code == "RECEIPT_NOT_FOUND":
            return None
        raise


def mint_token(budget: Budget, user: str, reply_to: str | None, expires_in: int | None) -> Steps[Token]:
    body = encode(_given({"user": user, "reply_to": reply_to, "expires_in": expires_in}))
    return _call(budget, "POST", "/v1/tokens", 201, replies.token, body)


def _page(budget: Budget, name: str, build: Callable[[Any], T], query: Mapping[str, object]) -> Steps[Page[T]]:
    values = {key: encode_time(value) if isinstance(value, datetime) else value for key, value in _given(query).items()}
    path = f"/v1/{name}?{urlencode(values | {'limit': PAGE_SIZE}, doseq=True)}"
    return _call(budget, "GET", path, 200, partial(replies.page, name, build))


def _given(fields: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value is not None}


def _call(
    budget: Budget, method: str, path: str, success: int, build: Callable[[Any], T], body: bytes | None = None
) -> Steps[T]:
    reply = yield Exchange(method, path, budget.attempt_timeout, time.monotonic() + budget.deadline, body)
    answer = replies.read(reply, success, build)
    if isinstance(answer, Problem):
        raise ApiError(answer)
    return answer


def _path_segment(value: str) -> str:
    # Escape dots too, or ".." would be resolved as the parent path.
    return quote(value, safe="").replace(".", "%2E")
