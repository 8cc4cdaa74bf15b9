"""The worker's two clocks. Neither is the machine's wall clock, so a wrong local time changes nothing."""

import time
from collections.abc import Callable


class Clock:
    """Durations are measured on the monotonic clock. Times that workers share are on the database's."""

    def __init__(self, monotonic: Callable[[], float] = time.monotonic) -> None:
        self.monotonic = monotonic
        self.offset = 0.0  # Add it to a monotonic time to get the database's.

    def now(self) -> float:
        """Return the database's time, in Unix seconds."""
        return self.monotonic() + self.offset

    def synchronize(self, database_time: float, asked_at: float) -> None:
        """Correct the offset from a time just read. It moves no more than it must, so that events keep their order."""
        self.offset = min(max(self.offset, database_time - self.monotonic()), database_time - asked_at)
