"""A delivery: the state of one message and of each recipient, and what is remembered between attempts."""

import hashlib
from collections.abc import Collection
from datetime import datetime
from enum import IntEnum, StrEnum
from typing import Literal, NamedTuple

from msgspec import Struct

from outboxd.delivery.results import CauseCode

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
UNFINISHED = IN_OUTBOX | {State.HELD}  # Some recipient is pending.
ACCEPTED_BY_PROVIDER = frozenset(
    {RecipientState.SENT, RecipientState.DELIVERED, RecipientState.BOUNCED, RecipientState.COMPLAINED}
)


class ProviderInfo(NamedTuple):
    """What a lease records of the provider that sends under it."""

    name: str
    identity: str | None = None  # Its kind, endpoint and way of deduping. A name may be reused for another service.
    dedupe_seconds: float | None = None


class Doubt(Struct, frozen=True, gc=False):
    """A provider may have taken this mail. Until `covered_until`, it drops a repeat that carries the same key."""

    dedupe_key: str
    covered_until: datetime | None = None
    identity: str | None = None  # The provider's. An earlier release stored none.

    def is_covered(self, now: datetime) -> bool:
        return self.covered_until is not None and now < self.covered_until

    def is_about(self, lease: "Lease") -> bool:
        """Return whether this lease's provider is the service that may have the mail, and dedupes as it did then."""
        return bool(lease.dedupe_seconds and self.covered_until) and self.identity in (None, lease.identity)


class Recipient(Struct, omit_defaults=True, gc=False):
    address: str
    state: RecipientState
    cause: str | None = None
    cause_code: CauseCode | None = None
    doubts: dict[str, Doubt] = {}  # By provider.
    # While it is in doubt: the other recipients, by index, who have a copy if this one has.
    sent_with: frozenset[int] = frozenset()

    def move_to(self, state: RecipientState, cause_code: CauseCode | None = None, cause: str | None = None) -> None:
        self.state, self.cause_code, self.cause = state, cause_code, cause


class StoredOutcome(Struct, gc=False):
    state: State
    recipients: list[Recipient]


class Lease(Struct, frozen=True, gc=False):
    """One worker's right to send a message, until it reports or stops renewing."""

    token: str
    provider: str
    claimed_at: datetime
    dedupe_seconds: float | None = None
    identity: str | None = None
    started: bool = True  # If not, it is only reserved, and the mail cannot have been sent under it.


class Envelope(Struct, frozen=True, gc=False):
    """The addresses that one attempt is for, and the key under which a provider may dedupe it."""

    addresses: list[str]
    dedupe_key: str


class MessageState(Struct, kw_only=True, omit_defaults=True, gc=False):
    """The part of a delivery that decides whether a person may cancel, replay or resolve it."""

    notification_id: str
    state: State  # Never SENDING: see `public_state`.
    recipients: list[Recipient]
    cancelled_by: Canceller | None = None
    erased: bool = False
    expires_at: datetime | None = None
    due_at: datetime | None = None  # Set while it is in the outbox.
    lease: Lease | None = None
    parked: bool = False

    @property
    def public_state(self) -> State:
        return State.SENDING if self.lease else self.state

    def pending(self) -> list[Recipient]:
        return [recipient for recipient in self.recipients if recipient.state is RecipientState.PENDING]

    def indexes_of(self, addresses: Collection[str]) -> frozenset[int]:
        return frozenset(index for index, one in enumerate(self.recipients) if one.address in addresses)

    def unsent(self) -> list[Recipient]:
        return [recipient for recipient in self.recipients if recipient.state not in ACCEPTED_BY_PROVIDER]

    def envelope_for(self, recipients: list[Recipient]) -> Envelope:
        """Return their envelope. Each set of recipients has its own key, or a provider would drop the second set."""
        addresses = [recipient.address for recipient in recipients]
        if len(addresses) == len(self.recipients):
            return Envelope(addresses, self.notification_id)
        digest = hashlib.sha256("\n".join(addresses).encode()).hexdigest()[:16]
        return Envelope(addresses, f"{self.notification_id}.{digest}")

    def can_repeat(self, provider: str, doubt: Doubt, recipients: list[Recipient]) -> bool:
        """Return whether `recipients` includes everyone of the attempt in doubt, so that its key can be used again."""
        doubted = [recipient for recipient in recipients if recipient.doubts.get(provider) == doubt]
        return self.envelope_for(doubted).dedupe_key == doubt.dedupe_key


class Delivery(MessageState, kw_only=True):
    message_id: str
    account_id: int
    sender: str
    size: int
    priority: Priority
    stream: str | None = None
    trace_id: str | None = None
    if_unsure: IfUnsure | None = None
    sensitive: bool = False
    has_webhooks: bool = False
    needs: int = 0  # The features that a provider must have to carry it.
    cause: str | None = None
    cause_code: CauseCode | None = None
    provider: str | None = None  # Of the last attempt.
    first_claims: dict[str, datetime] = {}  # When each dedupe window began, by "provider dedupe_key".

    # These live in the outbox row, so a replay starts them afresh.
    deferrals: int = 0
    first_deferred_at: datetime | None = None
    unknowns: int = 0
    expired_leases: int = 0
    isolated: bool = False  # It may be what crashes workers, so it is sent while nothing else is.
    pinned_to: str = ""  # While its dedupe covers a doubt, only this provider may send.
    pinned_until: datetime | None = None
    pinned_identity: str | None = None
    via: str = ""  # The provider that an operator chose, in place of the route.
    failed_at: datetime | None = None  # When its last attempt failed, unless that was for want of a connection.
    failing_since: datetime | None = None  # When it first failed with its present cause.
    strikes: int = 0  # How many refusals with that cause have counted against it.
    parked_by: int | None = None  # The breaker that it waits for.
    give_up_at: datetime | None = (
        None  # Set as it is parked, because a parked mail makes no attempt that would give up.
    )

    def rank(self) -> tuple[Priority, bool, datetime | None]:
        """Return its place among its account's mail: by priority, new mail before retries, then oldest first."""
        return self.priority, self.failed_at is not None, self.due_at

    def move_to(self, state: State, cause_code: CauseCode | None = None, cause: str | None = None) -> None:
        self.state, self.cause_code, self.cause = state, cause_code, cause

    def envelope(self) -> Envelope:
        """Return the next attempt's envelope.

        It depends only on stored state, so whoever finds an expired lease knows what its worker was sending.
        """
        if self.pinned_to and (doubted := self.pinned_recipients()):
            return self.envelope_for(doubted)
        pending = self.pending()
        return self.envelope_for([one for one in pending if one.cause_code is CauseCode.SPLIT_ENVELOPE] or pending)

    def pinned_recipients(self) -> list[Recipient]:
        return [
            recipient
            for recipient in self.pending()
            if (doubt := recipient.doubts.get(self.pinned_to)) and doubt.covered_until == self.pinned_until
        ]

    def unpin(self) -> None:
        self.pinned_to, self.pinned_until, self.pinned_identity = "", None, None
