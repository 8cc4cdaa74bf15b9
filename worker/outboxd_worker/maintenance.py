"""The worker's slow loop: polls for due mail, watches providers' health, and ends expired leases and mail."""

import asyncio
import time
from typing import NoReturn

from prometheus_client import Counter

from outboxd.delivery.transitions import RetryPolicy
from outboxd.errors import DatabaseError
from outboxd.runtime.logs import describe_error, log
from outboxd.services import health as breakers
from outboxd.services import maintenance
from outboxd.store.db import AsyncDatabase
from outboxd.store.queue import polling, retries
from outboxd.store.queue.polling import PollResult
from outboxd.store.queue.retries import MAX_ROWS_PER_STEP
from outboxd_worker.claimer import Claimer
from outboxd_worker.clock import Clock
from outboxd_worker.routing.health import Health
from outboxd_worker.routing.router import Router

POLL_SECONDS = 0.5
MIN_POLL_SECONDS = 0.05
STALLED_SECONDS = 30
OUT_OF_TOUCH_SECONDS = 10
# A longer gap between two polls may have been an outage.
OUTAGE_SECONDS = 2.5
# A new worker cannot know whether the database was just down. Other workers retry their writes well within this.
START_UP_GRACE_SECONDS = 2

_EXPIRED_LEASES = Counter("outboxd_leases_lapsed", "Lapsed leases that this worker has reclaimed.")


class Maintenance:
    def __init__(
        self,
        database: AsyncDatabase,
        claimer: Claimer,
        router: Router,
        health: Health,
        clock: Clock,
        lease_seconds: float,
        policy: RetryPolicy,
    ) -> None:
        self._database, self._claimer, self._router, self._health = database, claimer, router, health
        self._clock, self._lease_seconds, self._policy = clock, lease_seconds, policy
        self._turned_at = self._in_touch_at = time.monotonic()
        self._expire_from = self._turned_at + min(lease_seconds, START_UP_GRACE_SECONDS)
        self._database_down = False
        self._wanted = asyncio.Event()

    def stall(self) -> str | None:
        """Return what is wrong, if a restart would help."""
        return "the event loop has stalled" if time.monotonic() - self._turned_at > STALLED_SECONDS else None

    def fault(self) -> str | None:
        """Return what is wrong. A restart during a database outage would turn unwritten results into duplicates."""
        out_of_touch = time.monotonic() - self._in_touch_at > OUT_OF_TOUCH_SECONDS
        return self.stall() or ("no answer from the database" if out_of_touch else None)

    def step_soon(self) -> None:
        self._wanted.set()

    async def run_forever(self) -> NoReturn:
        while True:
            self._wanted.clear()
            try:
                pause = await self.step()
            except DatabaseError as error:
                if not self._database_down:
                    log.warning("database.away", **describe_error(error))
                self._database_down, pause = True, POLL_SECONDS
            self._turned_at = time.monotonic()
            timer = asyncio.get_running_loop().call_later(pause, self._wanted.set)
            await self._wanted.wait()
            timer.cancel()

    async def poll(self) -> PollResult:
        asked_at = time.monotonic()
        poll = await self._database.run(polling.poll, self._lease_seconds)
        self._clock.synchronize(poll.now, asked_at)
        self._note_contact()
        self._health.note_poll(poll, asked_at)
        self._claimer.has_routes = poll.has_routes
        self._claimer.mark_ready(poll.partitions)
        return poll

    async def step(self) -> float:
        """Do everything once, and return how long to wait before the next time."""
        poll, failover_seconds = await self.poll(), self._policy.failover_seconds
        released = poll.promoted
        if poll.has_expired_leases and time.monotonic() >= self._expire_from:
            released += await self._expire_leases()
        if poll.has_past_deadlines:
            released += len(await self._database.run(maintenance.apply_deadlines, self._policy))
        await self._watch_pools()
        if poll.has_due_breakers:
            self._health.update(await self._database.run(breakers.review, failover_seconds))
            released += 1
        for group in poll.parked:
            if limit := self._router.to_unpark(group, MAX_ROWS_PER_STEP):
                released += await self._database.run(
                    retries.unpark, group.breaker_id, group.account_id, group.stream, limit
                )
        self._health.announce()
        if not released:
            return min(POLL_SECONDS, max(MIN_POLL_SECONDS, poll.next_due_in or POLL_SECONDS))
        self._claimer.note_released_mail()
        return 0 if released >= MAX_ROWS_PER_STEP else MIN_POLL_SECONDS

    async def _watch_pools(self) -> None:
        failover_seconds = self._policy.failover_seconds
        active = [pool for pool in self._router.pools.values() if pool.connections.slots or pool.is_busy()]
        if stalls := [stall for pool in active for stall in pool.watch(failover_seconds)]:
            self._health.update(await self._database.run(breakers.record_stalls, stalls, failover_seconds))
        if active:
            self._router.reroute()
        for pool in active:
            pool.dispatch()

    def _note_contact(self) -> None:
        """After an outage, end no lease for one `lease_seconds`: other workers were cut off too, and are writing."""
        now = time.monotonic()
        if self._database_down or now - self._in_touch_at > OUTAGE_SECONDS:
            self._expire_from = now + self._lease_seconds
        if self._database_down:
            log.info("database.back")
        self._in_touch_at, self._database_down = now, False

    async def _expire_leases(self) -> int:
        expired = await self._database.run(maintenance.expire_leases, self._lease_seconds, self._policy)
        _EXPIRED_LEASES.inc(len(expired))
        for one in expired:
            log.warning("lease.lapsed", message_id=one.message_id, notification_id=one.notification_id, state=one.state)
        return len(expired)
