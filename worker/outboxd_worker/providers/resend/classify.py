"""Classifies Resend's responses. It uses one error name for several faults, so status, name and text all count."""

import re
from collections.abc import Iterable

import msgspec

from outboxd.delivery.results import Blame, Hint, RecipientOutcome, Result
from outboxd_worker.providers.replies import failure, one_line, without_addresses

ABOUT_THE_SENDER = re.compile(
    r"domain is not verified|verify (a|your) domain|not authorized to send emails from|invalid_from_address"
    r"|invalid `from`",
    re.IGNORECASE,
)
ABOUT_OUR_KEY = re.compile(r"api[ _]key", re.IGNORECASE)
ABOUT_THE_MAIL = re.compile(r"invalid_attachment|missing_required_field|(invalid|missing) `\w+`", re.IGNORECASE)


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
    result, blame, hint = _meaning_of(status, response.name, without_addresses(one_line(words)))
    return failure(result, words, blame, hint, secrets=secrets, retry_after=retry_after)


def _meaning_of(status: int, name: str | None, words: str) -> tuple[Result, Blame, Hint | None]:
    if status == 409:
        # Either way an earlier request under this key reached Resend, so the mail may have gone.
        if name == "invalid_idempotent_request":
            return Result.UNKNOWN, Blame.MAIL, Hint.MANUAL_REVIEW
        return Result.UNKNOWN, Blame.UNPROVEN, None
    if status == 429:
        return Result.UNAVAILABLE, Blame.SENDER, Hint.THROTTLED
    if status >= 500 or status == 408 or (status < 300 and name != "validation_error"):
        return Result.UNKNOWN, Blame.UNPROVEN, None
    if ABOUT_THE_SENDER.search(words):
        return Result.REFUSED, Blame.SENDER, None
    if status == 401 or ABOUT_OUR_KEY.search(words):
        return Result.UNAVAILABLE, Blame.CONNECTION, Hint.LOGIN_FAILED
    if status == 413 or (name and (status < 300 or status in (400, 422, 451))):
        return Result.REFUSED, Blame.MAIL if status == 413 or ABOUT_THE_MAIL.search(words) else Blame.UNPROVEN, None
    # Our account, a redirect, or something that is not Resend at all.
    return Result.UNAVAILABLE, Blame.UNPROVEN, Hint.LOGIN_FAILED if status == 403 else None
