"""Writes the ends of claims to the database, in batches and with no timer. It retries the write, never the send."""

import asyncio
from collections.abc import Callable, Sequence
from typing import NoReturn

from outboxd.delivery.transitions import RetryPolicy
from outboxd.errors import DatabaseUnavailable
from outboxd.runtime.logs import describe_error, log
from outboxd.services import complete
from outboxd.services.complete import Completion
from outboxd.store.db import AsyncDatabase
from outboxd_worker.leases import Leases

MAX_BATCH_SIZE = 1000
RETRY_SECONDS = 0.5


class ResultWriter:
    def __init__(self, database: AsyncDatabase, leases: Leases, policy: RetryPolicy) -> None:
        self._database, self._leases, self._policy = database, leases, policy
        self._waiting: list[Completion] = []
        self._unwritten = 0
        self._database_down = False
        self._wanted = asyncio.Event()

    @property
    def behind(self) -> bool:
        """While this is so, nothing more is claimed: every unsettled send is a duplicate if this process dies."""
        return self._database_down or self._unwritten > MAX_BATCH_SIZE

    def add(self, completion: Completion) -> None:
        self._unwritten += 1
        self._queue(completion)

    async def write_forever(self, on_progress: Callable[[Sequence[Completion]], None]) -> NoReturn:
        while True:
            await self._wanted.wait()
            batch, self._waiting = self._waiting[:MAX_BATCH_SIZE], self._waiting[MAX_BATCH_SIZE:]
            if not self._waiting:
                self._wanted.clear()
            await self._write(batch)
            on_progress(batch)

    def _queue(self, completion: Completion) -> None:
        self._waiting.append(completion)
        self._wanted.set()

    async def _write(self, batch: list[Completion]) -> None:
        try:
            await self._write_when_reachable(batch)
        except Exception as error:
            # One row that cannot be written must not hold up the rest.
            if len(batch) > 1:
                await self._write(batch[: len(batch) // 2])
                await self._write(batch[len(batch) // 2 :])
            else:
                log.error("settle.failed", message_id=batch[0].delivery.message_id, **describe_error(error))
                asyncio.get_running_loop().call_later(RETRY_SECONDS, self._queue, batch[0])
        else:
            self._unwritten -= len(batch)
            self._leases.forget(completion.claim() for completion in batch)

    async def _write_when_reachable(self, batch: list[Completion]) -> None:
        while True:
            try:
                if modified := await self._database.run(complete.complete_unchanged, batch, self._policy):
                    await self._database.run(complete.complete_modified, modified, self._policy)
            except DatabaseUnavailable as error:
                if not self._database_down:
                    log.warning("settle.waiting", unsettled=self._unwritten, **describe_error(error))
                self._database_down = True
                await asyncio.sleep(RETRY_SECONDS)
            else:
                self._database_down = False
                return
