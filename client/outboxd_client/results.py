"""The results and errors of client calls."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import ClassVar, Literal, NamedTuple


@dataclass(frozen=True, slots=True)
class Receipt:
    """Proof that the server accepted a message. The mail may not have been sent yet."""

    id: str
    notification_id: str
    accepted_at: datetime


class FieldError(NamedTuple):
    field: str
    cause: str


@dataclass(frozen=True, slots=True)
class Problem:
    """Why an attempt failed: the server's problem document, or an error that the client detected."""

    code: str
    detail: str
    status: int | None = None
    outcome: str = "outcome_unconfirmed"
    errors: tuple[FieldError, ...] = ()
    request_id: str | None = None
    retry_after: float | None = None
    message_id: str | None = None  # Set if the key has expired: the message that it created.


@dataclass(frozen=True, slots=True)
class Confirmed:
    """The server accepted the message. The draft has been deleted."""

    state: ClassVar[Literal["confirmed"]] = "confirmed"
    key: str
    attempts: int
    receipt: Receipt
    replayed: bool


@dataclass(frozen=True, slots=True)
class Rejected:
    """No attempt with this body was accepted, and none still can be."""

    state: ClassVar[Literal["rejected"]] = "rejected"
    key: str
    attempts: int
    problem: Problem

    def __bool__(self) -> Literal[False]:
        return False


Reason = Literal["budget_spent", "cancelled", "refused", "unexpected_reply", "window_closed", "key_expired"]


@dataclass(frozen=True, slots=True)
class Unconfirmed:
    """The server may have the message. The draft is kept: retry it, and never send it again under a new key."""

    state: ClassVar[Literal["unconfirmed"]] = "unconfirmed"
    key: str
    attempts: int
    reason: Reason
    problem: Problem | None  # From the last attempt.

    def __bool__(self) -> Literal[False]:
        return False

    @property
    def message_id(self) -> str | None:
        """The ID of the message that this key created, if the reason is `key_expired`."""
        return self.problem.message_id if self.problem else None


Result = Confirmed | Rejected | Unconfirmed


@dataclass(frozen=True, slots=True)
class Token:
    token: str = field(repr=False)
    expires_at: datetime


@dataclass(frozen=True, slots=True)
class Suppression:
    """An address that the account no longer mails, in one stream or at all."""

    address: str
    cause: str
    message_id: str | None  # Of the mail that was refused, bounced, complained of or unsubscribed from.
    created_at: datetime
    stream: str | None = None  # None if it stops all of the account's mail.
    erased: bool = False  # The person was erased, so `address` is a hash.


class ApiError(Exception):
    """A call other than a send was refused, or got no usable reply."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.problem.code}: {self.problem.detail}"
