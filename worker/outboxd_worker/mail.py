"""A claimed message, as a provider sees it."""

import time
from collections.abc import Callable, Sequence

from outboxd.delivery.attempts import AttemptResult, Claimed
from outboxd.delivery.model import Lease
from outboxd.delivery.results import RecipientOutcome
from outboxd.mail.content import Content


class ClaimedMail:
    """Times here are on the monotonic clock and count from before the request, so a skewed clock changes nothing."""

    content: Content
    slot: int | None = None  # The number of the connection that took it.

    def __init__(
        self,
        claimed: Claimed,
        lease: Lease,
        asked_at: float,
        safe_until: float,
        on_end: Callable[["ClaimedMail", AttemptResult | None], None],
    ) -> None:
        self.delivery = delivery = claimed.delivery
        self.lease, self.suppressed, self.sender_pause = lease, claimed.suppressed, claimed.sender_pause
        self.notification_id = delivery.notification_id
        self._envelope = delivery.envelope()
        self.envelope, self.dedupe_key = self._envelope.addresses, self._envelope.dedupe_key
        self.safe_until = safe_until  # After this the lease may have lapsed.
        self.taken_at = asked_at
        self._on_end = on_end
        self._send_by = float("inf")
        for deadline in (delivery.expires_at, delivery.pinned_until):
            if deadline:
                self._send_by = min(self._send_by, asked_at + (deadline - lease.claimed_at).total_seconds())

    def may_send(self) -> bool:
        now = time.monotonic()
        return now < self.safe_until and now < self._send_by

    def report(self, outcomes: Sequence[RecipientOutcome]) -> None:
        duration_ms = round((time.monotonic() - self.taken_at) * 1000)
        self._on_end(self, AttemptResult(self.lease, self._envelope, outcomes, duration_ms))

    def give_back(self) -> None:
        self._on_end(self, None)
