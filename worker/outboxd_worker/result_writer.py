"""Writes results to the database in batches, and starts the next mails in the same transaction.

A batch is whatever is waiting when a writer comes free. A failed write is retried, never the send.
If connections run out of started mail while a write is under way, a second write begins beside it.
"""

import asyncio
import contextlib
from collections import Counter, defaultdict
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from outboxd.delivery.transitions import RetryPolicy
from outboxd.errors import DatabaseUnavailable
from outboxd.runtime.logs import describe_error, log
from outboxd.services import complete
from outboxd.services.complete import Completion
from outboxd.services.start import StartRequest, StartResult
from outboxd.store.db import AsyncDatabase
from outboxd_worker.leases import Leases
from outboxd_worker.mail import ClaimedMail
from outboxd_worker.routing.health import Health
from outboxd_worker.routing.pool import ProviderPool

MAX_BATCH_SIZE = 1000
# While connections have plenty to send, the next write waits this long, because small writes take CPU time from them.
GATHER_SECONDS = 0.008
MIN_SECOND_BATCH = 8
RETRY_SECONDS = 0.5


class Ending(NamedTuple):
    pool: ProviderPool
    mail: ClaimedMail
    completion: Completion


OnWritten = Callable[[Sequence[Ending]], None]


class ResultWriter:
    def __init__(self, database: AsyncDatabase, leases: Leases, health: Health, policy: RetryPolicy) -> None:
        self._database, self._leases, self._health, self._policy = database, leases, health, policy
        self.unwritten = 0
        self._waiting: list[Ending] = []
        self._starting: set[ProviderPool] = set()
        self._database_down = False
        self._wanted, self._second_wanted = asyncio.Event(), asyncio.Event()
        self._writing = 0
        # A write under way frees places in a window and fills them again. Until it ends, the pool counts those twice.
        self._counted_twice: dict[ProviderPool, Counter[int]] = defaultdict(Counter)

    @property
    def is_behind(self) -> bool:
        return self._database_down or self.unwritten > MAX_BATCH_SIZE

    def add(self, pool: ProviderPool, mail: ClaimedMail, completion: Completion) -> None:
        self.unwritten += 1
        self._queue(Ending(pool, mail, completion))

    def request_start(self, pool: ProviderPool) -> None:
        self._starting.add(pool)
        self._wanted.set()
        if self._writing and len(self._waiting) >= MIN_SECOND_BATCH and not pool.queue.started.size:
            self._second_wanted.set()

    def writers(self, on_written: OnWritten) -> list[Coroutine[Any, Any, NoReturn]]:
        return [self._write_forever(wanted, on_written) for wanted in (self._wanted, self._second_wanted)]

    async def _write_forever(self, wanted: asyncio.Event, on_written: OnWritten) -> NoReturn:
        while True:
            await wanted.wait()
            batch, self._waiting = self._waiting[:MAX_BATCH_SIZE], self._waiting[MAX_BATCH_SIZE:]
            self._second_wanted.clear()
            if not self._waiting:
                self._wanted.clear()
            if await self.step(batch):
                on_written(batch)
                if batch and all(pool.has_mail_to_spare() for pool in {ending.pool for ending in batch}):
                    await asyncio.sleep(GATHER_SECONDS)

    async def step(self, batch: list[Ending]) -> bool:
        """Write one batch, and start as much mail as that leaves room for. Return whether there was anything to do."""
        leaving: dict[ProviderPool, Counter[int]] = defaultdict(Counter)
        for pool, mail, _ in batch:
            leaving[pool][mail.delivery.account_id] += mail.counted
        pools, self._starting = {*self._starting, *leaving}, set()
        starts = [
            (pool, *pool.next_to_start(leaving[pool] + self._counted_twice[pool]))
            for pool in sorted(pools, key=lambda pool: pool.name)
        ]
        starts = [(pool, mails, request) for pool, mails, request in starts if mails]
        if not (batch or starts):
            return False
        refilled = {pool: leaving[pool] & Counter(m.delivery.account_id for m in mails) for pool, mails, _ in starts}
        with self._under_way(refilled):
            results = await self._write(batch, [request for _, _, request in starts])
        for index, (pool, mails, request) in enumerate(starts):
            pool.note_started(mails, results[index] if results else StartResult({}, set(request.claims)))
        self._health.announce()
        for pool in pools:
            pool.dispatch()
        return True

    @contextlib.contextmanager
    def _under_way(self, refilled: Mapping[ProviderPool, Counter[int]]) -> Iterator[None]:
        self._writing += 1
        for pool, places in refilled.items():
            self._counted_twice[pool] += places
        yield
        self._writing -= 1
        for pool, places in refilled.items():
            self._counted_twice[pool] -= places

    def _queue(self, ending: Ending) -> None:
        self._waiting.append(ending)
        self._wanted.set()

    async def _write(self, batch: list[Ending], starts: Sequence[StartRequest] = ()) -> list[StartResult] | None:
        """Return the result of each start, or None if nothing was started."""
        try:
            results = await self._write_when_reachable([ending.completion for ending in batch], starts)
        except Exception as error:
            # One row that cannot be written must not hold up the rest.
            if len(batch) > 1:
                await self._write(batch[: len(batch) // 2])
                await self._write(batch[len(batch) // 2 :])
                return None
            log.error("settle.failed", message_id=batch[0].mail.claim[0] if batch else None, **describe_error(error))
            for ending in batch:
                asyncio.get_running_loop().call_later(RETRY_SECONDS, self._queue, ending)
            return None
        self.unwritten -= len(batch)
        self._leases.forget(ending.mail for ending in batch)
        for pool, mail, completion in batch:
            pool.note_written(mail, completion)
        return results

    async def _write_when_reachable(self, batch: list[Completion], starts: Sequence[StartRequest]) -> list[StartResult]:
        while True:
            try:
                written = await self._database.run(complete.complete_and_start, batch, starts, self._policy)
                self._health.update(written.breakers)
                if written.modified:
                    self._health.update(
                        await self._database.run(complete.complete_modified, written.modified, self._policy)
                    )
            except DatabaseUnavailable as error:
                if not self._database_down:
                    log.warning("settle.waiting", unsettled=self.unwritten, **describe_error(error))
                self._database_down = True
                await asyncio.sleep(RETRY_SECONDS)
            else:
                self._database_down = False
                return written.starts
