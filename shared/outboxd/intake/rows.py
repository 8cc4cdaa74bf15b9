"""Decides what a row of an application's table means, and what becomes of one that is refused."""

import contextlib
from datetime import timedelta
from typing import Any

from outboxd.auth.principal import Principal
from outboxd.errors import OutboxdError, TooLarge
from outboxd.intake.admission import parse_submission
from outboxd.intake.idempotency import key_from_name
from outboxd.intake.model import RowRefusal, SourceRow, Submission
from outboxd.mail.request_fields import MAX_BODY
from outboxd.mail.strict_json import parse_json

MIN_RETRY_SECONDS, MAX_RETRY_SECONDS = 2, 600


def key_of(row_id: str, name: bytes | None) -> str:
    """Return a row's idempotency key. A row without a name is keyed by its ID, so it too is accepted only once."""
    return key_from_name(name.decode(errors="backslashreplace")) if name else row_id


def parse_row(principal: Principal, row: SourceRow) -> Submission:
    """Validate a row as a POST is validated, and note when it was inserted if it can expire."""
    if row.size > MAX_BODY:
        raise TooLarge(f"A row's key and message may be at most {MAX_BODY:,} bytes.")
    submission = parse_submission(principal, key_of(row.id, row.key), _document(row.message or b""), row.id, row.size)
    if submission.request.expires_in or submission.request.expires_at:
        # The two databases' clocks may differ, so only the row's age is carried over.
        submission.inserted_at = principal.now() - timedelta(0, row.age_seconds)
    return submission


def refusal_of(row: SourceRow, error: OutboxdError) -> RowRefusal:
    """Reject the row, unless waiting may help.

    The wait grows with the row's age, and has a limit so that a raised quota is noticed.
    """
    reason = f"{error.code}: {error}"
    if error.outcome != "outcome_unconfirmed" and error.retry_after is None:
        return RowRefusal(row.id, reason, None)
    backoff = min(max(row.age_seconds / 2, MIN_RETRY_SECONDS), MAX_RETRY_SECONDS)
    return RowRefusal(row.id, reason, min(backoff, error.retry_after or backoff))


def _document(message: bytes) -> Any:
    """Parse the JSON, and undo the two wrappings that drivers add. Neither could be a valid message as it stands."""
    if message.startswith(b"\\x"):  # Bytes, which Postgres wrote into the text column as hex.
        with contextlib.suppress(ValueError):
            message = bytes.fromhex(message[2:].decode())
    document = parse_json(message)
    if isinstance(document, str) and document.lstrip().startswith("{"):  # Both the caller and its driver encoded it.
        return parse_json(document.encode())
    return document
