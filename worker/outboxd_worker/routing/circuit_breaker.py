"""Whether this worker is backing off from a provider, and when it may probe."""

import time

from outboxd.delivery.backoff import Backoff
from outboxd.delivery.results import Hint, Verdict
from outboxd.runtime.logs import log

PROBING = Backoff(base_seconds=1, cap_seconds=30)
LONGEST_THROTTLE_SECONDS = 86_400


class Standing:
    def __init__(self, provider: str) -> None:
        self._provider = provider
        self.trouble: str | None = None
        self.troubled_since = 0.0
        self._probes = 0
        self.closed = False  # For every worker: paused by an operator, or throttled.
        self.throttle_to_share: tuple[float, str] | None = None
        self._probe_at = 0.0
        self._just_answered = False

    @property
    def usable(self) -> bool:
        return not (self.trouble or self.closed)

    @property
    def probe_is_due(self) -> bool:
        return time.monotonic() >= self._probe_at

    def probe_sent(self) -> None:
        self._probes += 1
        self._probe_at = time.monotonic() + PROBING.pause(self._probes + 1)

    def blames_the_mail(self, verdict: Verdict, its_last_cause: str | None) -> bool:
        """Other mail is getting through, and this one has ended the same way twice. It must not stop the provider."""
        just_answered, self._just_answered = self._just_answered, False
        return just_answered and verdict.cause == its_last_cause and verdict.hint is not Hint.THROTTLED

    def failed(self, verdict: Verdict) -> None:
        now = time.monotonic()
        if self.trouble is None:
            self.troubled_since, self._probes, self._probe_at = now, 0, now + PROBING.pause(1)
            log.warning("provider.backing_off", provider=self._provider, cause=verdict.cause)
        self.trouble = verdict.cause or "unavailable"
        if verdict.retry_after:
            self._probe_at = max(self._probe_at, now + min(verdict.retry_after, LONGEST_THROTTLE_SECONDS))
        if verdict.hint is Hint.THROTTLED:
            self.throttle_to_share = max(self._probe_at - now, PROBING.base_seconds / 2), self.trouble

    def answered(self) -> bool:
        """Returns whether that ends a spell of trouble."""
        trouble, self.trouble, self._just_answered = self.trouble, None, True
        if trouble:
            log.info("provider.back", provider=self._provider, probes=self._probes)
        return bool(trouble)
