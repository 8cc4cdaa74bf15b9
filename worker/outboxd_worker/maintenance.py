"""The worker's slow loop: polls for due mail, reclaims lapsed leases, expires mail, and sends the heartbeat."""

import asyncio
import time
from collections.abc import Callable
from typing import NoReturn

from prometheus_client import Counter

from outboxd.delivery.transitions import RetryPolicy
from outboxd.errors import DatabaseError
from outboxd.runtime.logs import describe_error, log
from outboxd.services import maintenance
from outboxd.store.db import AsyncDatabase
from outboxd.store.queue import polling, workers
from outboxd.store.queue.workers import HEARTBEAT_SECONDS, Heartbeat
from outboxd_worker.claimer import Claimer

POLL_SECONDS = 0.5
MIN_POLL_SECONDS = 0.05
STALLED_SECONDS = 30
OUT_OF_TOUCH_SECONDS = 10
# A new worker cannot know whether the database was just away. Holders retry their writes well within this.
NEWCOMER_SECONDS = 3

_EXPIRED_LEASES = Counter("outboxd_leases_lapsed", "Lapsed leases that this worker has reclaimed.")


class Maintenance:
    def __init__(
        self,
        database: AsyncDatabase,
        claimer: Claimer,
        lease_seconds: float,
        policy: RetryPolicy,
        heartbeat: Callable[[], Heartbeat],
    ) -> None:
        self._database, self._claimer, self._heartbeat = database, claimer, heartbeat
        self._lease_seconds, self._policy = lease_seconds, policy
        self._turned_at = self._in_touch_at = time.monotonic()
        self._reclaim_from = self._turned_at + min(lease_seconds, NEWCOMER_SECONDS)
        self._database_down = False
        self._beat_at = 0.0
        self._last_news: object = None

    def stall(self) -> str | None:
        """A restart would help."""
        return "the event loop has stalled" if time.monotonic() - self._turned_at > STALLED_SECONDS else None

    def fault(self) -> str | None:
        """A restart during a database outage would not help, and would turn unsettled sends into duplicates."""
        out_of_touch = time.monotonic() - self._in_touch_at > OUT_OF_TOUCH_SECONDS
        return self.stall() or ("no answer from the database" if out_of_touch else None)

    async def run_forever(self) -> NoReturn:
        while True:
            try:
                pause = await self.step()
            except DatabaseError as error:
                if not self._database_down:
                    log.warning("database.away", **describe_error(error))
                self._database_down, pause = True, POLL_SECONDS
            self._turned_at = time.monotonic()
            await asyncio.sleep(pause)

    async def step(self) -> float:
        """Returns how long to wait before the next."""
        names = [pool.name for pool in self._claimer.pools]
        poll = await self._database.run(polling.poll, names, self._lease_seconds)
        self._note_contact()
        self._claimer.note_poll(poll)

        moved = poll.promoted == polling.MAX_ROWS_PER_STEP
        if poll.has_expired_leases and time.monotonic() >= self._reclaim_from:
            moved |= await self._expire_leases()
        if poll.has_past_deadlines:
            moved |= bool(await self._database.run(maintenance.apply_deadlines))
        if poll.has_sender_pauses:
            moved |= bool(await self._database.run(maintenance.release_probes))
        await self._beat()
        return 0 if moved else min(POLL_SECONDS, max(MIN_POLL_SECONDS, poll.next_due_in or POLL_SECONDS))

    def _note_contact(self) -> None:
        """After an outage, reclaim nothing for one lease: the other workers were cut off too, and are settling."""
        now = time.monotonic()
        if self._database_down or now - self._in_touch_at > max(self._lease_seconds / 3, 2 * POLL_SECONDS):
            self._reclaim_from = now + self._lease_seconds
        if self._database_down:
            log.info("database.back")
        self._in_touch_at, self._database_down = now, False

    async def _expire_leases(self) -> bool:
        lapsed = await self._database.run(maintenance.expire_leases, self._lease_seconds, self._policy)
        _EXPIRED_LEASES.inc(len(lapsed))
        for one in lapsed:
            log.warning("lease.lapsed", message_id=one.message_id, notification_id=one.notification_id, state=one.state)
        return bool(lapsed)

    async def _beat(self) -> None:
        heartbeat = self._heartbeat()
        news = heartbeat.draining, [health.trouble for health in heartbeat.providers.values()]
        if news != self._last_news or time.monotonic() >= self._beat_at:
            await self._database.run(workers.beat, heartbeat)
            self._last_news, self._beat_at = news, time.monotonic() + HEARTBEAT_SECONDS
