"""A message on its way: the state of each recipient, and what the outbox remembers between attempts."""

import hashlib
from datetime import datetime
from enum import IntEnum, StrEnum
from typing import Literal

from msgspec import Struct

from outboxd.delivery.results import SPLIT_ENVELOPE, Result

IfUnsure = Literal["resend", "hold"]
Canceller = Literal["sender", "operator"]


class Priority(IntEnum):
    HIGH = 0
    NORMAL = 1
    LOW = 2


class State(StrEnum):
    QUEUED = "queued"
    RETRYING = "retrying"
    SENDING = "sending"
    HELD = "held"
    SENT = "sent"
    PARTIAL = "partial"
    FAILED = "failed"
    CANCELLED = "cancelled"
    EXPIRED = "expired"


class RecipientState(StrEnum):
    PENDING = "pending"
    SENT = "sent"
    DELIVERED = "delivered"
    BOUNCED = "bounced"
    COMPLAINED = "complained"
    FAILED = "failed"
    SUPPRESSED = "suppressed"
    CANCELLED = "cancelled"
    EXPIRED = "expired"


IN_OUTBOX = frozenset({State.QUEUED, State.RETRYING})
ACCEPTED_BY_PROVIDER = frozenset(
    {RecipientState.SENT, RecipientState.DELIVERED, RecipientState.BOUNCED, RecipientState.COMPLAINED}
)


class Doubt(Struct, frozen=True, gc=False):
    """A provider may have taken this mail. Until `covered_until`, it drops a repeat that carries the same key."""

    dedupe_key: str
    covered_until: datetime | None = None  # Absent, not null, when it is read from the database.

    def is_covered(self, now: datetime) -> bool:
        return self.covered_until is not None and now < self.covered_until


class Recipient(Struct, omit_defaults=True, gc=False):
    address: str
    state: RecipientState
    cause: str | None = None
    doubts: dict[str, Doubt] = {}  # By provider.


class Lease(Struct, frozen=True, gc=False):
    token: str
    provider: str
    claimed_at: datetime
    dedupe_seconds: float | None = None


class Envelope(Struct, frozen=True, gc=False):
    """Whom one attempt is for, and the key under which a provider may dedupe it."""

    addresses: list[str]
    dedupe_key: str


class Delivery(Struct, kw_only=True, omit_defaults=True, gc=False):
    message_id: str
    notification_id: str
    account_id: int
    sender: str
    size: int
    priority: Priority
    expires_at: datetime | None = None
    if_unsure: IfUnsure | None = None
    sensitive: bool = False
    erased: bool = False
    has_webhooks: bool = False  # Its account has a webhook endpoint.

    state: State  # Never SENDING: that is any state with a lease.
    recipients: list[Recipient]
    cause: str | None = None
    provider: str | None = None  # Of the last attempt.
    cancelled_by: Canceller | None = None
    first_claims: dict[str, datetime] = {}  # By "provider dedupe_key".

    # These live in the outbox row, so a replay starts them afresh.
    due_at: datetime | None = None
    lease: Lease | None = None
    deferrals: int = 0
    first_deferred_at: datetime | None = None
    unknowns: int = 0
    expired_leases: int = 0
    isolated: bool = False
    pinned_to: str = ""  # While its dedupe covers a doubt, only this provider may send.
    pinned_until: datetime | None = None
    parked_by: int | None = None  # The last sender pause that set this mail aside.
    parked: bool = False

    def pending(self) -> list[Recipient]:
        return [recipient for recipient in self.recipients if recipient.state is RecipientState.PENDING]

    def envelope(self) -> Envelope:
        """Follows from stored state alone, so whoever finds a lapsed lease knows what its holder was sending."""
        pending = self.pending()
        if self.pinned_to and (doubted := self.pinned_recipients()):
            return self.envelope_for(doubted)
        return self.envelope_for(
            [recipient for recipient in pending if recipient.cause == SPLIT_ENVELOPE.cause] or pending
        )

    def envelope_for(self, recipients: list[Recipient]) -> Envelope:
        """One key stands for one set of recipients. Used for another, it would have the provider drop their mail."""
        addresses = [recipient.address for recipient in recipients]
        if len(addresses) == len(self.recipients):
            return Envelope(addresses, self.notification_id)
        digest = hashlib.sha256("\n".join(addresses).encode()).hexdigest()[:16]
        return Envelope(addresses, f"{self.notification_id}.{digest}")

    def pinned_recipients(self) -> list[Recipient]:
        return [
            recipient
            for recipient in self.pending()
            if (doubt := recipient.doubts.get(self.pinned_to)) and doubt.covered_until == self.pinned_until
        ]

    def can_repeat(self, provider: str, doubt: Doubt, recipients: list[Recipient]) -> bool:
        """Whether everyone of the attempt in doubt is among these, so that it can be made again under its key."""
        doubted = [recipient for recipient in recipients if recipient.doubts.get(provider) == doubt]
        return self.envelope_for(doubted).dedupe_key == doubt.dedupe_key


class RecipientResult(Struct, omit_defaults=True, gc=False):
    address: str
    result: Result
    reply: str = ""  # Only where it differs from the attempt's.


class AttemptRecord(Struct, kw_only=True, omit_defaults=True, gc=False):
    """One entry of a message's history."""

    message_id: str
    claim_token: str
    lease_expired: bool
    claimed_at: datetime
    duration_ms: int | None = None
    provider: str
    result: Result
    reply: str
    provider_message_id: str | None = None
    recipients: list[RecipientResult]
