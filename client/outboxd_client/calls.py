"""The API calls other than sending. Each makes one attempt, and raises ApiError unless it succeeds."""

import time
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import quote

from outboxd_client import replies
from outboxd_client.budget import Budget
from outboxd_client.message import encode
from outboxd_client.results import ApiError, Problem, Receipt, Token
from outboxd_client.steps import Exchange, Steps

T = TypeVar("T")


def get_message(budget: Budget, message_id: str) -> Steps[dict[str, Any]]:
    return _call(budget, "GET", f"/v1/messages/{_path_segment(message_id)}", 200, replies.message)


def cancel_message(budget: Budget, message_id: str) -> Steps[dict[str, Any]]:
    return _call(budget, "POST", f"/v1/messages/{_path_segment(message_id)}/cancel", 200, replies.message)


def find_receipt(budget: Budget, key: str) -> Steps[Receipt | None]:
    try:
        return (yield from _call(budget, "GET", f"/v1/receipts/{_path_segment(key)}", 200, replies.receipt))
    except ApiError as error:
        if error.problem.code == "RECEIPT_NOT_FOUND":
            return None
        raise


def mint_token(budget: Budget, user: str, reply_to: str | None, expires_in: int | None) -> Steps[Token]:
    fields = {"user": user, "reply_to": reply_to, "expires_in": expires_in}
    body = encode({name: value for name, value in fields.items() if value is not None})
    return _call(budget, "POST", "/v1/tokens", 201, replies.token, body)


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
