"""A claimed message, as a provider sees it."""

import time
from collections.abc import Callable, Sequence

import msgspec

from outboxd.delivery.attempts import Claimed
from outboxd.delivery.breaker import BreakerKey
from outboxd.delivery.results import RecipientOutcome, Result
from outboxd.mail.content import COMPOSER_VERSION, Content
from outboxd_worker.providers.quotes import without_quotes

_UNREADABLE = RecipientOutcome(
    Result.REFUSED, "The stored content cannot be read.", "the stored content cannot be read"
)
_TOO_NEW = RecipientOutcome(Result.DEFERRED, "Only a newer release can compose it.", "the worker needs an upgrade")
_decode_content = msgspec.json.Decoder(Content).decode


class Trust:
    """Until when this worker may write a final dot, which is while other workers cannot think it dead."""

    until = float("inf")


class ClaimedMail:
    """Its times are on the monotonic clock."""

    content: Content
    on_end: Callable[["ClaimedMail", Sequence[RecipientOutcome] | None], None]  # The provider's pool sets it.
    probes: Sequence[BreakerKey] = ()  # The open breakers that it is a probe for.
    counted = False  # It has a place in its pool's window, until its result is written.
    slot: int | None = None  # The connection that has taken it.
    on_wire = False  # It is past the step that cannot be undone.
    ended = False
    found_lacking = 0  # The features that its provider turned out to lack.

    def __init__(
        self, claimed: Claimed, route: Sequence[str], asked_at: float, safe_until: float, trust: Trust
    ) -> None:
        self.delivery = delivery = claimed.delivery
        assert delivery.lease
        self.lease, self.suppressed, self.route = delivery.lease, claimed.suppressed, route
        self.claimed_for = claimed.route
        self.claim = delivery.message_id, self.lease.token
        self.notification_id = delivery.notification_id
        self.needs = delivery.needs
        self.addressed = delivery.envelope()
        self.envelope, self.dedupe_key = self.addressed.addresses, self.addressed.dedupe_key
        self.safe_until = safe_until  # After this the lease may have expired.
        self.asked_at = self.taken_at = self.progress_at = asked_at
        self._stored_content, self._trust = claimed.content, trust
        self._send_by = float("inf")
        for deadline in (delivery.expires_at, delivery.pinned_until):
            if deadline:
                self._send_by = min(self._send_by, asked_at + (deadline - self.lease.claimed_at).total_seconds())

    def prepare(self, now: float) -> bool:
        """Decode the content, and return True. If the mail cannot be sent after all, end it and return False."""
        if now >= self.safe_until or now >= self._send_by:
            self.give_back()
        elif self._stored_content != b"":
            try:
                self.content, self._stored_content = _decode_content(self._stored_content or b""), b""
            except msgspec.DecodeError:
                self.on_end(self, [_UNREADABLE] * len(self.envelope))
            else:
                if self.content.composer > COMPOSER_VERSION:
                    self.report([_TOO_NEW] * len(self.envelope))
        return not self.ended

    def may_send(self) -> bool:
        now = time.monotonic()
        self.on_wire = not self.ended and now < self.safe_until and now < self._send_by and now < self._trust.until
        return self.on_wire

    def note_progress(self) -> None:
        self.progress_at = time.monotonic()

    def report(self, outcomes: Sequence[RecipientOutcome]) -> None:
        if not self.ended:  # The worker may have taken it back from a connection that was stuck.
            self.on_end(self, without_quotes(outcomes, self.content))

    def pass_over(self, lacking: int) -> None:
        self.found_lacking = lacking
        self.give_back()

    def give_back(self) -> None:
        if not self.ended:
            self.on_end(self, None)
