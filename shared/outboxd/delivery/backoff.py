"""How long to wait before trying again."""

import random
from typing import NamedTuple


class Backoff(NamedTuple):
    base_seconds: float
    cap_seconds: float

    def ceiling(self, failures: int) -> float:
        """Doubles from the base with each failure after the first, up to the cap."""
        return min(self.cap_seconds, self.base_seconds * 2.0 ** min(failures - 1, 60))

    def full_jitter(self, failures: int) -> float:
        """Full jitter, so that things which failed together do not return together."""
        return random.uniform(0, self.ceiling(failures))

    def half_jitter(self, failures: int) -> float:
        """Half jitter, for probes, which must stay spaced."""
        return self.ceiling(failures) * random.uniform(0.5, 1)
