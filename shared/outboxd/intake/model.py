"""A message on its way in: the submission, the row that it becomes, and its receipt."""

from datetime import datetime
from typing import NamedTuple

import msgspec
from msgspec import Struct

from outboxd.auth.principal import Principal
from outboxd.delivery.model import IfUnsure, Priority
from outboxd.mail.request import MessageRequest
from outboxd.runtime.ids import new_id


class ScopedKey(Struct, frozen=True, gc=False):
    scope_id: int
    key: str


class SourceRow(Struct, gc=False):
    """A row of an application's table."""

    id: str
    size: int
    age_seconds: float
    key: bytes | None
    message: bytes | None


class RowRefusal(NamedTuple):
    """Why a row stays in its table."""

    row_id: str
    reason: str
    retry_seconds: float | None  # None if it is rejected.


class Submission(Struct, gc=False):
    """One attempt to post a message."""

    principal: Principal  # It may be out of date. The statement that writes the message checks it.
    key: str
    fingerprint: bytes
    request: MessageRequest
    request_id: str
    size: int  # Of the body, roughly. It bounds batches.
    # Chosen before the first try, so that we recognise our own message after a commit whose reply was lost.
    message_id: str = msgspec.field(default_factory=new_id)
    inserted_at: datetime | None = None  # When an application put it in its table. Expiry counts from then.

    @property
    def scoped_key(self) -> ScopedKey:
        return ScopedKey(self.principal.scope_id, self.key)


class NewMessage(Struct, omit_defaults=True, gc=False):
    """The row to insert for a submission."""

    credential_version: str
    scope_id: int
    key: str
    fingerprint: str
    id: str
    notification_id: str
    account_id: int
    actor: str
    request_id: str
    size: int
    priority: Priority
    sensitive: bool
    sender: str
    addresses: list[str]
    if_unsure: IfUnsure | None = None
    send_at: datetime | None = None
    expires_at: datetime | None = None
    metadata: dict[str, str] | None = None
    message_id_header: str | None = None  # If the caller chose it.
    needs: int = 0  # The features that a provider must have to carry it.
    stream: str | None = None
    counters: list[str] = []  # Of the quotas that it counts against.
    traceparent: str | None = None
    content_at: int = 0  # Where its content begins among those of its batch.


class Receipt(Struct, frozen=True, gc=False):
    id: str
    notification_id: str
    version: int
    accepted_at: datetime
    outcome: str

    @classmethod
    def of(cls, message_id: str, notification_id: str, accepted_at: datetime) -> "Receipt":
        return cls(message_id, notification_id, 1, accepted_at, "accepted")


class StoredReceipt(Struct, frozen=True, gc=False):
    scope_id: int
    key: str
    message_id: str
    accepted_at: datetime
    expired: bool
    fingerprint: bytes | None
    notification_id: str | None  # Its message's, unless that is pruned. It cannot be computed for an erased user.
