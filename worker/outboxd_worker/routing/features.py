"""Which raw mail a provider cannot carry. A relay says so only once we are connected, so that part is learned."""

from outboxd.config.providers import ProviderSettings
from outboxd.mail.content import Feature
from outboxd_worker.clock import Clock
from outboxd_worker.providers.registry import always_lacks

REMEMBER_SECONDS = 60  # Then mail tries the relay again, in case it has been upgraded.


class ProviderFeatures:
    def __init__(self, settings: ProviderSettings, clock: Clock) -> None:
        self._always, self._clock = always_lacks(settings), clock
        self._learned, self._learned_until = 0, 0.0

    def lacking(self) -> int:
        if self._learned and self._clock.monotonic() >= self._learned_until:
            self._learned = 0
        return self._always | self._learned

    def note_lacking(self, features: int) -> None:
        self._learned, self._learned_until = features, self._clock.monotonic() + REMEMBER_SECONDS


def why_not_carried(needs: int, has_carrier: bool) -> str:
    kind = "8-bit raw MIME (8BITMIME)" if needs & Feature.EIGHT_BIT else "raw MIME"
    if has_carrier:
        return f"every provider on its route that can carry {kind} is paused or unreachable"
    return f"no provider on its route can carry {kind}"
