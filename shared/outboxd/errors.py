"""Every error that a user can be told about. The API and the command line each render this tree once."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple


class FieldError(NamedTuple):
    field: str
    cause: str


class OutboxdError(Exception):
    """The text names the cause and the fix. It never repeats mail content or a secret."""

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


class Forbidden(OutboxdError):
    status, code = 403, "FORBIDDEN"


class NotFound(OutboxdError):
    status, code = 404, "NOT_FOUND"


class RequestTimeout(OutboxdError):
    status, code = 408, "REQUEST_TIMEOUT"


class WrongState(OutboxdError):
    status, code = 409, "WRONG_STATE"


class TooLarge(OutboxdError):
    status, code = 413, "TOO_LARGE"


class InvalidFields(OutboxdError):
    status, code = 422, "INVALID_FIELD"

    def __init__(self, errors: Sequence[FieldError]) -> None:
        super().__init__("; ".join(f"{field}: {cause}" for field, cause in errors))
        self.errors = errors


class QuotaExceeded(OutboxdError):
    status, code = 429, "QUOTA_EXCEEDED"


class IdempotencyConflict(OutboxdError):
    status, code, outcome = 409, "IDEMPOTENCY_CONFLICT", "payload_mismatch"


class IdempotencyInProgress(OutboxdError):
    status, code, outcome = 409, "IDEMPOTENCY_IN_PROGRESS", "outcome_unconfirmed"


class IdempotencyExpired(OutboxdError):
    status, code, outcome = 409, "IDEMPOTENCY_EXPIRED", "key_expired"

    def __init__(self, message_id: str) -> None:
        super().__init__(f"This key made message {message_id}, and its receipt has expired. Look the message up.")
        self.message_id = message_id


class ReceiptNotFound(NotFound):
    """Proves nothing: a first attempt may yet commit."""

    code, outcome = "RECEIPT_NOT_FOUND", "outcome_unconfirmed"


class Unavailable(OutboxdError):
    status, code, outcome = 503, "UNAVAILABLE", "outcome_unconfirmed"

    def __init__(self, detail: str) -> None:
        super().__init__(detail, retry_after=1)


class DatabaseError(Unavailable):
    """`cause` is for operators: it may name a host."""

    detail: ClassVar[str]

    def __init__(self, cause: str) -> None:
        super().__init__(self.detail)
        self.cause = cause


class DatabaseUnavailable(DatabaseError):
    """The link failed, or the server takes no writes. A commit that was under way may have happened."""

    detail = "The database cannot be reached."


class DatabaseBusy(DatabaseError):
    """A lock wait, deadlock or time limit ended the transaction."""

    detail = "The database is too busy."


class Internal(OutboxdError):
    status, code, outcome = 500, "INTERNAL", "outcome_unconfirmed"
