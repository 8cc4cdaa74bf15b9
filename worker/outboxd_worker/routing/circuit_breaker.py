"""Whether this worker is backing off from a provider, and when it may probe."""

import time

from outboxd.delivery.backoff import Backoff
from outboxd.delivery.results import Hint, RecipientOutcome
from outboxd.runtime.logs import log

PROBING = Backoff(base_seconds=1, cap_seconds=30)
MAX_THROTTLE_SECONDS = 86_400


class CircuitBreaker:
    def __init__(self, provider: str) -> None:
        self._provider = provider
        self.last_error: str | None = None
        self.opened_at = 0.0
        self._probes = 0
        self.paused_or_throttled = False  # For every worker: paused by an operator, or throttled.
        self.throttle_to_share: tuple[float, str] | None = None
        self._probe_at = 0.0
        self._just_answered = False

    @property
    def usable(self) -> bool:
        return not (self.last_error or self.paused_or_throttled)

    @property
    def probe_is_due(self) -> bool:
        return time.monotonic() >= self._probe_at

    def probe_sent(self) -> None:
        self._probes += 1
        self._probe_at = time.monotonic() + PROBING.half_jitter(self._probes + 1)

    def blames_the_mail(self, outcome: RecipientOutcome, its_last_cause: str | None) -> bool:
        """Other mail is getting through, and this one has ended the same way twice. It must not stop the provider."""
        just_answered, self._just_answered = self._just_answered, False
        return just_answered and outcome.cause == its_last_cause and outcome.hint is not Hint.THROTTLED

    def record_failure(self, outcome: RecipientOutcome) -> None:
        now = time.monotonic()
        if self.last_error is None:
            self.opened_at, self._probes, self._probe_at = now, 0, now + PROBING.half_jitter(1)
            log.warning("provider.backing_off", provider=self._provider, cause=outcome.cause)
        self.last_error = outcome.cause or "unavailable"
        if outcome.retry_after:
            self._probe_at = max(self._probe_at, now + min(outcome.retry_after, MAX_THROTTLE_SECONDS))
        if outcome.hint is Hint.THROTTLED:
            self.throttle_to_share = max(self._probe_at - now, PROBING.base_seconds / 2), self.last_error

    def record_success(self) -> bool:
        """Returns whether that ends a spell of trouble."""
        last_error, self.last_error, self._just_answered = self.last_error, None, True
        if last_error:
            log.info("provider.back", provider=self._provider, probes=self._probes)
        return bool(last_error)
