"""Exponential backoff with jitter."""

import random
from typing import NamedTuple


class Backoff(NamedTuple):
    base_seconds: float
    cap_seconds: float

    def ceiling(self, failures: int) -> float:
        """Return the longest wait: the base after one failure, doubled for each further one, up to the cap."""
        return min(self.cap_seconds, self.base_seconds * 2.0 ** min(failures - 1, 60))

    def full_jitter(self, failures: int) -> float:
        """Return a random wait up to the ceiling, so that mails which failed together do not return together."""
        return random.uniform(0, self.ceiling(failures))

    def half_jitter(self, failures: int) -> float:
        """Return a random wait of at least half the ceiling. Probes use it, because they must stay spaced."""
        return self.ceiling(failures) * random.uniform(0.5, 1)
