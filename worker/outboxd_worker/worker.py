"""Puts a worker together, runs it, and drains it."""

import asyncio
import contextlib
import os
import socket
import time
from collections.abc import Sequence
from importlib.metadata import version
from typing import NoReturn

from outboxd.config.settings import Settings
from outboxd.delivery.backoff import Backoff
from outboxd.delivery.transitions import RetryPolicy
from outboxd.errors import DatabaseError
from outboxd.runtime.ids import new_id
from outboxd.runtime.logs import log
from outboxd.runtime.wakeups import Wakeups
from outboxd.store.db import AsyncDatabase
from outboxd.store.queue import providers, workers
from outboxd.store.queue.workers import Heartbeat
from outboxd_worker.claimer import Claimer
from outboxd_worker.leases import Leases
from outboxd_worker.maintenance import Maintenance
from outboxd_worker.result_writer import ResultWriter

LAST_WRITES_SECONDS = 3


class Worker:
    def __init__(self, settings: Settings, database: AsyncDatabase) -> None:
        self._settings, self._database = settings, database
        self._id, self._name, self._version = new_id(), f"{socket.gethostname()}:{os.getpid()}", version("outboxd")
        self._draining = False
        policy = RetryPolicy(Backoff(settings.retry_base_seconds, settings.retry_cap_seconds), settings.give_up_seconds)
        self.leases = Leases(database, settings.lease_seconds)
        self._writer = ResultWriter(database, self.leases, policy)
        self._claimer = Claimer(database, self.leases, self._writer, settings.providers)
        self._pools = self._claimer.pools
        self.maintenance = Maintenance(database, self._claimer, settings.lease_seconds, policy, self._heartbeat)

    async def run(self, stop: asyncio.Event) -> None:
        """Until `stop` is set and the drain is over. If any loop dies, this raises: a worker is whole or it is gone."""
        await self._database.run(providers.register, list(self._settings.providers))
        log.info("worker.started", worker_id=self._id, providers=list(self._settings.providers))
        async with asyncio.TaskGroup() as tasks:
            claiming = tasks.create_task(self._claimer.claim_until_stopped())
            sending = [tasks.create_task(loop) for pool in self._pools for loop in pool.send_loops()]
            keeping = [
                tasks.create_task(self._writer.write_forever(on_progress=self._claimer.note_completed)),
                tasks.create_task(self.leases.renew_forever()),
                tasks.create_task(self.maintenance.run_forever()),
                tasks.create_task(Wakeups(self._settings.redis_url).listen_forever(self._claimer.mark_ready)),
            ]
            await stop.wait()
            await self._drain(claiming, sending)
            for task in (claiming, *keeping):
                task.cancel()
        with contextlib.suppress(DatabaseError):
            await self._database.run(workers.sign_off, self._id)
        await asyncio.gather(*(pool.close() for pool in self._pools))
        log.info("worker.stopped", unsettled=len(self.leases))

    async def _drain(self, claiming: asyncio.Task[None], sending: Sequence[asyncio.Task[NoReturn]]) -> None:
        """Sends that have begun may finish, and their leases are renewed meanwhile. All else goes back at no cost."""
        log.info("worker.draining", leased=len(self.leases))
        deadline = time.monotonic() + self._settings.drain_seconds
        self._draining = True
        self._claimer.stop()
        for pool in self._pools:
            pool.drain()
        await asyncio.wait([claiming], timeout=self._settings.drain_seconds)
        await self.leases.wait_until_none(deadline - time.monotonic())
        for task in sending:
            task.cancel()
        await self.leases.wait_until_none(LAST_WRITES_SECONDS)

    def _heartbeat(self) -> Heartbeat:
        health = {pool.name: pool.health() for pool in self._pools}
        return Heartbeat(self._id, self._name, self._version, self._draining, len(self.leases), health)
