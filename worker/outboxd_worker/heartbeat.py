"""Tells other workers that this one is alive, so that they can take over its mail within seconds if it dies.

A worker counts as dead when its heartbeat is DEAD_AFTER_SECONDS old and its advisory lock is free. So that nobody can
think this while we send, we write no final dot once our own last heartbeat is nearly that old.
"""

import asyncio
import time
from collections.abc import Callable
from typing import NoReturn

from outboxd.errors import DatabaseError
from outboxd.store.db import AsyncDatabase
from outboxd.store.queue import workers
from outboxd.store.queue.workers import DEAD_AFTER_SECONDS, Heartbeat
from outboxd_worker.leases import Leases

BEAT_SECONDS = 1
RETRY_SECONDS = 0.25
TRUSTED_SECONDS = DEAD_AFTER_SECONDS - 0.25


class HeartbeatLoop:
    """`database` must be used for nothing else, so that it has one connection, which holds the lock."""

    def __init__(
        self, database: AsyncDatabase, leases: Leases, worker_id: str, describe: Callable[[], Heartbeat]
    ) -> None:
        self._database, self._leases, self._worker_id = database, leases, worker_id
        self._describe, self._changed = describe, True
        self._wanted = asyncio.Event()

    def note_change(self) -> None:
        """Write the whole description now, so that `status` shows what has changed."""
        self._changed = True
        self._wanted.set()

    async def beat_forever(self, on_trusted: Callable[[], None]) -> NoReturn:
        loop, pause = asyncio.get_running_loop(), float(BEAT_SECONDS)
        while True:
            timer = loop.call_later(pause, self._wanted.set)
            await self._wanted.wait()
            timer.cancel()
            self._wanted.clear()
            try:
                if await self.beat():
                    on_trusted()
                pause = BEAT_SECONDS
            except DatabaseError:  # The maintenance loop logs an outage.
                pause, self._changed = RETRY_SECONDS, True

    async def beat(self) -> bool:
        """Write one heartbeat. Return whether it ends a time in which this worker could not send."""
        asked_at, holds_lock = time.monotonic(), None
        if not self._changed:
            holds_lock = await self._database.run(workers.beat, self._worker_id, len(self._leases))
        if holds_lock is None:
            self._changed = False
            holds_lock = await self._database.run(workers.register, self._describe())
        if was_stale := time.monotonic() >= self._leases.trust.until:
            await self._leases.renew(older_than=0)  # Another worker may have taken some of them.
        self._leases.trust.until = asked_at + TRUSTED_SECONDS if holds_lock else float("inf")
        return was_stale
