"""One attempt to send: the claim that begins it, its result, and its entry in the history."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Self

from msgspec import Struct, structs

from outboxd.delivery.model import Delivery, Envelope, Lease
from outboxd.delivery.results import CauseCode, RecipientOutcome, Result

_WORST_FIRST = (Result.UNKNOWN, Result.DEFERRED, Result.UNAVAILABLE, Result.REFUSED, Result.SENT)


class Claimed(Struct, gc=False):
    """A leased delivery, with everything that a worker needs to send it."""

    delivery: Delivery
    content: bytes | None
    suppressed: dict[str, str]  # The cause, by address.
    route: tuple[str, ...] = ()  # That of the partition from which it was claimed.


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


class AttemptResult(Struct, frozen=True, gc=False):
    """How an attempt ended: an outcome for each address of its envelope."""

    lease: Lease
    envelope: Envelope
    outcomes: Sequence[RecipientOutcome]
    duration_ms: int | None = None
    began_at: float = 0  # Unix times, on the database's clock.
    ended_at: float = 0
    # `evidence.judge` sets these.
    breaker_open: bool = False
    strike: bool = False

    def by_address(self) -> dict[str, RecipientOutcome]:
        return dict(zip(self.envelope.addresses, self.outcomes, strict=True))

    def worst(self) -> RecipientOutcome:
        if len(self.outcomes) == 1:
            return self.outcomes[0]
        return min(self.outcomes, key=lambda outcome: _WORST_FIRST.index(outcome.result))

    def anyone_sent(self) -> bool:
        return any(outcome.result is Result.SENT for outcome in self.outcomes)

    def repeats_failure_of(self, delivery: Delivery) -> bool:
        """Return whether the delivery's last attempt failed at the same provider with the same cause."""
        return delivery.provider == self.lease.provider and delivery.cause == self.worst().cause

    def changed(self, where: Callable[[RecipientOutcome], bool], **fields: object) -> Self:
        """Return a copy in which the matching outcomes have these fields."""
        return structs.replace(self, outcomes=[structs.replace(o, **fields) if where(o) else o for o in self.outcomes])

    def to_record(self, message_id: str) -> AttemptRecord:
        worst = self.worst()
        provider_message_id = None
        recipients = []
        for address, outcome in zip(self.envelope.addresses, self.outcomes, strict=True):
            provider_message_id = provider_message_id or outcome.provider_message_id
            own_reply = "" if outcome.reply == worst.reply else outcome.reply
            recipients.append(RecipientResult(address, outcome.result, own_reply))
        return AttemptRecord(
            message_id=message_id,
            claim_token=self.lease.token,
            lease_expired=worst.cause_code is CauseCode.LEASE_EXPIRED,
            claimed_at=self.lease.claimed_at,
            duration_ms=self.duration_ms,
            provider=self.lease.provider,
            result=worst.result,
            reply=worst.reply,
            provider_message_id=provider_message_id,
            recipients=recipients,
        )
