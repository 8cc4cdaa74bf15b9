"""Puts a worker together, runs it, and drains it."""

import asyncio
import contextlib
import os
import socket
import time
from collections.abc import Sequence
from importlib.metadata import version

from outboxd.config.settings import Settings
from outboxd.delivery.backoff import Backoff
from outboxd.delivery.transitions import RetryPolicy
from outboxd.errors import DatabaseError, OutboxdError
from outboxd.net.tls import tls_context
from outboxd.runtime.ids import new_id
from outboxd.runtime.logs import log
from outboxd.runtime.wakeups import Wakeups
from outboxd.store.db import AsyncDatabase
from outboxd.store.queue import providers, workers
from outboxd.store.queue.workers import Heartbeat, ProviderHealth
from outboxd_worker.claimer import Claimer
from outboxd_worker.clock import Clock
from outboxd_worker.heartbeat import HeartbeatLoop
from outboxd_worker.leases import Leases
from outboxd_worker.maintenance import Maintenance
from outboxd_worker.result_writer import Ending, ResultWriter
from outboxd_worker.routing.health import Health
from outboxd_worker.routing.pool import PoolContext, ProviderPool
from outboxd_worker.routing.router import Router

LAST_WRITES_SECONDS = 3


class Worker:
    def __init__(self, settings: Settings, database: AsyncDatabase) -> None:
        for provider in settings.providers.values():
            if provider.ca_file:
                tls_context(provider.ca_file)  # A bad file is refused now, and not at that provider's first mail.
        self._settings, self._database = settings, database
        self._id, self._name, self._version = new_id(), f"{socket.gethostname()}:{os.getpid()}", version("outboxd")
        self._draining = False
        self._tasks, self._clock, claim_wanted = asyncio.TaskGroup(), Clock(), asyncio.Event()
        backoff = Backoff(settings.retry_base_seconds, settings.retry_cap_seconds)
        policy = RetryPolicy(backoff, settings.give_up_seconds, settings.failover_seconds, settings.allow_recipients)

        self.leases = Leases(database, settings.lease_seconds)
        self._health = health = Health(self._clock, settings.failover_seconds, self._health_changed)
        self._writer = writer = ResultWriter(database, self.leases, health, policy)
        context = PoolContext(
            self._clock, self.leases.trust, health, self._tasks, writer.add, writer.request_start, claim_wanted.set
        )
        self._pools = {name: ProviderPool(name, provider, context) for name, provider in settings.providers.items()}
        self._router = router = Router(self._pools, health, self._clock)
        self._claimer = claimer = Claimer(
            database, self._id, self.leases, router, health, claim_wanted, policy.allowlist
        )
        self.maintenance = Maintenance(database, claimer, router, health, self._clock, settings.lease_seconds, policy)
        self._own_session = AsyncDatabase(settings.database_url, prepared_statements=settings.prepared_statements)
        self._heartbeat = HeartbeatLoop(self._own_session, self.leases, self._id, self._describe)

    async def run(self, stop: asyncio.Event) -> None:
        """Run until `stop` is set and the drain is over. If any loop crashes, the whole worker stops with its error."""
        try:
            await self._database.run(providers.register, list(self._settings.providers))
            await self._heartbeat.beat()
            await self.maintenance.poll()
            log.info("worker.started", worker_id=self._id, providers=list(self._settings.providers))
            await self._run_loops(stop)
            # A worker that leaves leases behind keeps its heartbeat, so that others see it die and take them over.
            if not len(self.leases):
                with contextlib.suppress(DatabaseError):
                    await self._database.run(workers.sign_off, self._id)
            await asyncio.gather(*(pool.connections.close() for pool in self._pools.values()))
        finally:
            await self._own_session.close()
        log.info("worker.stopped", unsettled=len(self.leases))
        if left := len(self.leases):
            raise OutboxdError(
                f"The results of {left:,} claims could not be written. Another worker will take them over."
            )

    async def _run_loops(self, stop: asyncio.Event) -> None:
        if stop.is_set():
            return
        async with self._tasks as tasks:
            claiming = tasks.create_task(self._claimer.claim_until_stopped())
            loops = [
                *map(tasks.create_task, self._writer.writers(self._written)),
                tasks.create_task(self.leases.renew_forever()),
                tasks.create_task(self._heartbeat.beat_forever(on_trusted=self.maintenance.step_soon)),
                tasks.create_task(self.maintenance.run_forever()),
                tasks.create_task(Wakeups(self._settings.redis_url).listen_forever(self._claimer.note_new_mail)),
            ]
            try:
                await stop.wait()
                await self._drain(claiming)
            finally:
                for pool in self._pools.values():
                    pool.draining = True  # So that none starts a task in a group that is closing.
            for task in (claiming, *loops):
                task.cancel()

    async def _drain(self, claiming: asyncio.Task[None]) -> None:
        """Let the sends that have begun finish, renewing their leases meanwhile. All other mail is given back."""
        log.info("worker.draining", leased=len(self.leases))
        deadline = time.monotonic() + self._settings.drain_seconds
        self._draining = True
        self._heartbeat.note_change()
        self._claimer.stop()
        for pool in self._pools.values():
            pool.draining = True
            pool.give_back(queued=lambda _: True, taken=lambda _: False)
        await asyncio.wait([claiming], timeout=self._settings.drain_seconds)
        await self.leases.wait_until_none(deadline - time.monotonic())
        for pool in self._pools.values():
            for slot in pool.connections.slots:
                pool.connections.hang_up(slot)
        await self.leases.wait_until_none(LAST_WRITES_SECONDS)

    def _written(self, batch: Sequence[Ending]) -> None:
        """Wake the claimer. What was not sent may be ready again, for the next provider."""
        self._claimer.may_claim = not self._writer.is_behind
        if all(ending.completion.attempt and ending.completion.attempt.anyone_sent() for ending in batch):
            self._claimer.mark_ready([])
        else:
            self._claimer.note_released_mail()

    def _health_changed(self) -> None:
        self._router.reroute()
        self._heartbeat.note_change()
        self.maintenance.step_soon()

    def _describe(self) -> Heartbeat:
        now, health = self._clock.now(), {}
        for name, pool in self._pools.items():
            opened_at, settings = pool.local.opened_at, pool.settings
            cause, seconds = (pool.local.cause, now - opened_at) if opened_at else (None, None)
            identity = pool.info.identity
            health[name] = ProviderHealth(
                cause,
                seconds,
                settings.connections,
                settings.dedupe_seconds,
                identity,
                settings.dedicated,
                settings.rate_per_second,
            )
        allowed = sorted(allowlist.entries) if (allowlist := self._settings.allow_recipients) else None
        return Heartbeat(self._id, self._name, self._version, self._draining, len(self.leases), health, allowed)
