"""The time and attempt limits of a call."""

import math
import random
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Budget:
    """The limits on one call's retries. Times are in seconds."""

    deadline: float = 30
    attempts: int = 10
    attempt_timeout: float = 10
    backoff_base: float = 0.25
    backoff_cap: float = 4
    retry_window: float = 6 * 86_400  # A day less than the server's, to allow for clock skew.

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 < value < math.inf:
                raise ValueError(f"Budget.{name} must be a positive, finite number, not {value!r}.")

    def backoff(self, attempts_made: int) -> float:
        """Return a random delay between zero and a ceiling that doubles with each attempt (full jitter)."""
        doublings = min(attempts_made - 1, 64)
        return random.uniform(0, min(self.backoff_cap, self.backoff_base * 2**doublings))
