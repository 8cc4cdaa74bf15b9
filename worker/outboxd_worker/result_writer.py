"""Writes the ends of claims to the database, in batches and with no timer. It retries the write, never the send."""

import asyncio
from collections.abc import Callable, Sequence
from typing import NoReturn

from outboxd.delivery.transitions import RetryPolicy
from outboxd.errors import DatabaseAway
from outboxd.runtime.logs import describe_error, log
from outboxd.services import complete
from outboxd.services.complete import Settlement
from outboxd.store.db.engine import AsyncDatabase
from outboxd_worker.leases import Leases

MOST_A_BATCH = 1000
RETRY_SECONDS = 0.5


class Settler:
    def __init__(self, database: AsyncDatabase, leases: Leases, policy: RetryPolicy) -> None:
        self._database, self._leases, self._policy = database, leases, policy
        self._waiting: list[Settlement] = []
        self._unwritten = 0
        self._away = False
        self._wanted = asyncio.Event()

    @property
    def behind(self) -> bool:
        """While this is so, nothing more is claimed: every unsettled send is a duplicate if this process dies."""
        return self._away or self._unwritten > MOST_A_BATCH

    def add(self, settlement: Settlement) -> None:
        self._unwritten += 1
        self._queue(settlement)

    async def settle_forever(self, on_progress: Callable[[Sequence[Settlement]], None]) -> NoReturn:
        while True:
            await self._wanted.wait()
            batch, self._waiting = self._waiting[:MOST_A_BATCH], self._waiting[MOST_A_BATCH:]
            if not self._waiting:
                self._wanted.clear()
            await self._settle(batch)
            on_progress(batch)

    def _queue(self, settlement: Settlement) -> None:
        self._waiting.append(settlement)
        self._wanted.set()

    async def _settle(self, batch: list[Settlement]) -> None:
        try:
            await self._write_when_reachable(batch)
        except Exception as error:
            # One row that cannot be written must not hold up the rest.
            if len(batch) > 1:
                await self._settle(batch[: len(batch) // 2])
                await self._settle(batch[len(batch) // 2 :])
            else:
                log.error("settle.failed", message_id=batch[0].delivery.message_id, **describe_error(error))
                asyncio.get_running_loop().call_later(RETRY_SECONDS, self._queue, batch[0])
        else:
            self._unwritten -= len(batch)
            self._leases.forget(settlement.claim() for settlement in batch)

    async def _write_when_reachable(self, batch: list[Settlement]) -> None:
        while True:
            try:
                if overtaken := await self._database.run(complete.settle_held, batch, self._policy):
                    await self._database.run(complete.settle_overtaken, overtaken, self._policy)
            except DatabaseAway as error:
                if not self._away:
                    log.warning("settle.waiting", unsettled=self._unwritten, **describe_error(error))
                self._away = True
                await asyncio.sleep(RETRY_SECONDS)
            else:
                self._away = False
                return
