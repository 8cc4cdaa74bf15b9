"""Mail first. Inside a worker, jobs share the interpreter with it, so they stand back while it is busy."""

import asyncio
import time
from typing import NamedTuple

BUSY_SHARE = 0.3  # Of a core.
MAX_REST_PER_WORK = 15  # So jobs slow down, and never stop.
MAX_REST_SECONDS = 1
GLANCE_SECONDS = 0.05


class _Clocks(NamedTuple):
    wall: float
    jobs: float
    mail: float  # Every other thread's CPU time.

    @classmethod
    def read(cls) -> "_Clocks":
        own = time.thread_time()
        return cls(time.monotonic(), own, time.process_time() - own)


class Courtesy:
    def __init__(self) -> None:
        self._last = _Clocks.read()

    async def give_way(self) -> None:
        """Call it between batches."""
        now = _Clocks.read()
        rest_until = now.wall + min((now.jobs - self._last.jobs) * MAX_REST_PER_WORK, MAX_REST_SECONDS)
        while now.wall < rest_until and now.mail - self._last.mail > (now.wall - self._last.wall) * BUSY_SHARE:
            await asyncio.sleep(GLANCE_SECONDS)
            now = _Clocks.read()
        self._last = now
