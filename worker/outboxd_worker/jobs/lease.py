"""One run of a job, under its lease."""

import asyncio
import contextlib
import time

from outboxd.errors import DatabaseError
from outboxd.store import jobs
from outboxd.store.db.engine import AsyncDatabase
from outboxd.store.jobs import Job

# Trust a lease for less than its length, so that work ends before the next holder's begins.
TRUSTED_SHARE = 0.75


class JobLease:
    def __init__(
        self, database: AsyncDatabase, job: Job, lease_seconds: float, asked_at: float, stop: asyncio.Event
    ) -> None:
        self.job = job
        self._database, self._lease_seconds, self._renewed_at, self._stop = database, lease_seconds, asked_at, stop

    def may_continue(self) -> bool:
        """Asked before each step. Not in a drain, nor on a lease that may have lapsed."""
        return not self._stop.is_set() and time.monotonic() - self._renewed_at < self._lease_seconds * TRUSTED_SHARE

    async def renew_until_lost(self) -> None:
        while True:
            await asyncio.sleep(self._lease_seconds / 4)
            asked_at = time.monotonic()
            with contextlib.suppress(DatabaseError):
                if not await self._database.run(jobs.renew, self.job, self._lease_seconds):
                    self._renewed_at = float("-inf")
                    return
                self._renewed_at = asked_at
