"""Classifies Resend's responses. It uses one error name for several faults, so status, name and text all count."""

import re
from collections.abc import Iterable

import msgspec

from outboxd.delivery.results import Hint, RecipientOutcome, Result
from outboxd_worker.providers.replies import failure, one_line, without_addresses

ABOUT_THE_SENDER = re.compile(
    r"domain is not verified|verify (a|your) domain|not authorized to send emails from|invalid_from_address"
    r"|invalid `from`",
    re.IGNORECASE,
)
ABOUT_OUR_KEY = re.compile(r"api[ _]key", re.IGNORECASE)


class ResponseBody(msgspec.Struct):
    id: str | None = None
    name: str | None = None
    message: str | None = None


def read_body(body: bytes) -> ResponseBody:
    try:
        return msgspec.json.decode(body, type=ResponseBody)
    except (ValueError, RecursionError):
        return ResponseBody()


def classify(status: int, body: bytes, retry_after: float | None, secrets: Iterable[str]) -> RecipientOutcome:
    response = read_body(body)
    if 200 <= status < 300 and response.id and not response.name:
        return RecipientOutcome(Result.SENT, f"HTTP {status}", provider_message_id=one_line(response.id, secrets))
    words = (
        f"HTTP {status} {response.name}: {response.message}"
        if response.name
        else f"HTTP {status} with no readable answer"
    )
    result, hint = _result_of(status, response.name, without_addresses(one_line(words)))
    return failure(result, words, hint, secrets=secrets, retry_after=retry_after)


def _result_of(status: int, name: str | None, words: str) -> tuple[Result, Hint | None]:
    if status == 409:
        # Either way an earlier request under this key reached Resend, so the mail may have gone.
        return Result.UNKNOWN, Hint.MANUAL_REVIEW if name == "invalid_idempotent_request" else None
    if status == 429:
        return Result.UNAVAILABLE, Hint.THROTTLED
    if status >= 500 or status == 408:
        return Result.UNKNOWN, None
    if status < 300 and name != "validation_error":
        return Result.UNKNOWN, None
    if ABOUT_THE_SENDER.search(words):
        return Result.REFUSED, Hint.NOT_ABOUT_RECIPIENT
    if status == 413 or (name and (status < 300 or status in (400, 422, 451)) and not ABOUT_OUR_KEY.search(words)):
        return Result.REFUSED, None
    # Our key, our account, a redirect, or something that is not Resend at all.
    return Result.UNAVAILABLE, Hint.LOGIN_FAILED if status in (401, 403) else None
