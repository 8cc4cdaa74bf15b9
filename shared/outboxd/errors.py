"""Every error that a user can be told about. The API and the command line each render this tree once."""

import re
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

MAX_TEXT_LENGTH = 1000


class FieldError(NamedTuple):
    field: str
    cause: str


class OutboxdError(Exception):
    """An error whose text names the cause and the fix. It never repeats mail content or a secret."""

    status: ClassVar[int] = 400
    code: ClassVar[str] = "INVALID_REQUEST"
    outcome: ClassVar[str] = "rejected"

    def __init__(self, detail: str, *, retry_after: float | None = None) -> None:
        super().__init__(detail)
        self.retry_after = retry_after


class BadSettings(OutboxdError):
    pass


class SchemaBehind(OutboxdError):
    status, code, outcome = 503, "UNAVAILABLE", "outcome_unconfirmed"


class InvalidJson(OutboxdError):
    code = "INVALID_JSON"


class InvalidIdempotencyKey(OutboxdError):
    code = "INVALID_IDEMPOTENCY_KEY"


class Unauthorized(OutboxdError):
    status, code = 401, "UNAUTHORIZED"


class InvalidToken(Unauthorized):
    """An OAuth access token or an ID token was refused."""


class Forbidden(OutboxdError):
    status, code = 403, "FORBIDDEN"


class NotFound(OutboxdError):
    status, code = 404, "NOT_FOUND"


class RequestTimeout(OutboxdError):
    status, code = 408, "REQUEST_TIMEOUT"


class WrongState(OutboxdError):
    status, code = 409, "WRONG_STATE"


class PreviewNotFound(WrongState):
    pass


class TooLarge(OutboxdError):
    status, code = 413, "TOO_LARGE"


class InvalidFields(OutboxdError):
    status, code = 422, "INVALID_FIELD"

    def __init__(self, errors: Sequence[FieldError]) -> None:
        super().__init__("; ".join(f"{field}: {cause}" for field, cause in errors))
        self.errors = errors


class QuotaExceeded(OutboxdError):
    status, code = 429, "QUOTA_EXCEEDED"


class TooManyRequests(OutboxdError):
    """This caller has more under way than its share of the server. Other callers are not affected."""

    status, code, outcome = 429, "TOO_MANY_REQUESTS", "outcome_unconfirmed"

    def __init__(self, detail: str) -> None:
        super().__init__(detail, retry_after=1)


class IdempotencyConflict(OutboxdError):
    status, code, outcome = 409, "IDEMPOTENCY_CONFLICT", "payload_mismatch"


class IdempotencyInProgress(OutboxdError):
    status, code, outcome = 409, "IDEMPOTENCY_IN_PROGRESS", "outcome_unconfirmed"


class IdempotencyExpired(OutboxdError):
    status, code, outcome = 409, "IDEMPOTENCY_EXPIRED", "key_expired"

    def __init__(self, message_id: str) -> None:
        super().__init__(
            f"This idempotency key made message {message_id}, and its receipt has expired. Look the message up."
        )
        self.message_id = message_id


class ReceiptNotFound(NotFound):
    """The key has no receipt yet. An earlier attempt may still commit one."""

    code, outcome = "RECEIPT_NOT_FOUND", "outcome_unconfirmed"


class Unavailable(OutboxdError):
    status, code, outcome = 503, "UNAVAILABLE", "outcome_unconfirmed"

    def __init__(self, detail: str) -> None:
        super().__init__(detail, retry_after=1)


class SourceUnavailable(Unavailable):
    """An application's table cannot be read or changed. The text may name a host, so only operators see it."""


class IssuerUnavailable(Unavailable):
    """An OAuth issuer cannot be used. The text may name a host, so callers of the API never see it."""


class DatabaseError(Unavailable):
    """The database failed a transaction. `cause` may name a host, so only operators see it."""

    detail: ClassVar[str]

    def __init__(self, cause: str) -> None:
        super().__init__(self.detail)
        self.cause = cause


class DatabaseUnavailable(DatabaseError):
    """The connection failed, or the server takes no writes. A commit that was under way may have happened."""

    detail = "The database cannot be reached."


class CannotCommit(DatabaseUnavailable):
    """The server answers, but cannot make a write durable. `fix` says what an operator should do."""

    detail = "The database cannot commit."

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause)
        self.fix = fix


class UnsuitableDatabase(DatabaseUnavailable):
    """The database's version, encoding or rights rule it out. `cause` says what outboxd needs."""

    detail = "The database cannot be used."


class DatabaseBusy(DatabaseError):
    """A lock wait, deadlock or time limit ended the transaction."""

    detail = "The database is too busy."


class Internal(OutboxdError):
    status, code, outcome = 500, "INTERNAL", "outcome_unconfirmed"


def invalid(field: str, cause: str) -> InvalidFields:
    return InvalidFields([FieldError(field, cause)])


def checked_field(field: str, parse: Callable[[str], str], given: str) -> str:
    """Return `parse(given)`, and report its ValueError as an invalid field."""
    try:
        return parse(given)
    except ValueError as error:
        raise invalid(field, str(error)) from None


def require_text(field: str, given: str) -> str:
    """Return what a person typed, trimmed. Raise InvalidFields if it is blank, too long or cannot be stored."""
    if not given.strip():
        raise invalid(field, "is empty")
    if len(given) > MAX_TEXT_LENGTH:
        raise invalid(field, f"may have at most {MAX_TEXT_LENGTH:,} characters")
    if re.search("[\0\ud800-\udfff]", given):
        raise invalid(field, "is not text")
    return given.strip()
