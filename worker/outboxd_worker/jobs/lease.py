"""The lease under which a job runs."""

import asyncio
import contextlib
import time

from outboxd.errors import DatabaseError
from outboxd.store import jobs
from outboxd.store.db import AsyncDatabase
from outboxd.store.jobs import Job
from outboxd_worker.leases import safe_until


class JobLease:
    def __init__(self, database: AsyncDatabase, job: Job, seconds: float, asked_at: float, stop: asyncio.Event) -> None:
        self.job = job
        self._database, self._seconds, self._stop = database, seconds, stop
        self._safe_until = safe_until(asked_at, seconds)

    def may_continue(self) -> bool:
        """Return False if the process is stopping or the lease may have expired. Ask before each step."""
        return not self._stop.is_set() and time.monotonic() < self._safe_until

    async def renew_until_lost(self) -> None:
        while self._safe_until:
            await asyncio.sleep(self._seconds / 4)
            asked_at = time.monotonic()
            with contextlib.suppress(DatabaseError):
                held = await self._database.run(jobs.renew, self.job, self._seconds)
                self._safe_until = safe_until(asked_at, self._seconds) if held else 0
