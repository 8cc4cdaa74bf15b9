"""Refusals in SMTP's terms. A 4xx asks the client to send the same mail again, and a 5xx tells it not to."""

from outboxd.errors import Forbidden, IdempotencyConflict, IdempotencyExpired, OutboxdError, TooLarge, Unauthorized

MAX_REPLY = 500  # RFC 5321 allows 512 bytes, with the line end.

_REJECTIONS: dict[type[OutboxdError], str] = {
    Unauthorized: "530 5.7.0",
    Forbidden: "550 5.7.1",
    TooLarge: "552 5.3.4",
    IdempotencyConflict: "554 5.5.0",
    IdempotencyExpired: "554 5.5.0",
}


class Refusal(Exception):
    """Ends a command. Its text is the reply."""


class Hangup(Exception):
    """Ends the connection. Its text, if it has any, is the last reply."""


def reply_to(error: OutboxdError) -> str:
    if error.status == 429:
        codes = "451 4.7.0"
    elif error.outcome == "outcome_unconfirmed":
        codes = "451 4.3.0"
    else:
        codes = _REJECTIONS.get(type(error), "554 5.6.0")
    return f"{codes} {' '.join(str(error).split())}"[:MAX_REPLY]
