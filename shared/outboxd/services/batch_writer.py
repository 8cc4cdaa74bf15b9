"""Runs `accept` for many requests at once, so that those which wait together share one statement and one commit."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from functools import partial
from typing import Any, NoReturn

from outboxd.config.settings import Settings
from outboxd.errors import (
    CannotCommit,
    DatabaseBusy,
    DatabaseUnavailable,
    IdempotencyInProgress,
    Internal,
    Unavailable,
)
from outboxd.intake.model import Receipt, Submission
from outboxd.runtime.logs import describe_error, log
from outboxd.services import accept
from outboxd.services.accept import AcceptResult
from outboxd.services.commit_watch import CommitWatch
from outboxd.services.write_queue import MAX_BYTES_PER_BATCH, WriteQueue, WriteRequest
from outboxd.store.db import AsyncDatabase

MAX_WAIT_SECONDS = 10
SLOW_WRITE_SECONDS = 0.5
# A queue has two writers, so that one batch can be built while another commits, and one that is stuck stops no other.
# For single posts the second steps in only after this long, because two small batches cost more than a large one.
SECOND_WRITER_SECONDS = 0.005
CONNECTIONS = 6
RETRY_WAITS = (0, 0.005, 0.02, 0.075, 0.2, 0.3, 0.4)

Write = Callable[[Sequence[Submission]], Awaitable[list[AcceptResult]]]


class BatchWriter:
    """Single posts, batch posts and large posts each have their own queue and writers, so none waits behind another.

    So do the posts that one statement could not settle, which take several round trips. Large posts also have their
    own connection, because a connection keeps a buffer as large as its largest statement.
    """

    def __init__(
        self,
        database: AsyncDatabase,
        database_for_large: AsyncDatabase,
        commit_watch: CommitWatch,
        settings: Settings,
        on_commit: Callable[[], None],
    ) -> None:
        self._database, self._database_for_large = database, database_for_large
        self._commit_watch, self._settings, self._on_commit = commit_watch, settings, on_commit
        self._singles, self._batches, self._unsettled, self._large = (WriteQueue() for _ in range(4))
        self._unanswered: dict[asyncio.Future[list[AcceptResult]], int] = {}
        commit_watch.on_fault = self._refuse_unanswered

    def writers(self) -> list[Coroutine[Any, Any, NoReturn]]:
        in_full = partial(self._write_in_full, self._database)
        return [
            self._write_forever(self._singles, self._write_quickly),
            self._write_forever(self._singles, self._write_quickly, SECOND_WRITER_SECONDS),
            *(self._write_forever(self._batches, self._write_quickly) for _ in range(2)),
            *(self._write_forever(self._unsettled, in_full) for _ in range(2)),
            self._write_forever(self._large, partial(self._write_in_full, self._database_for_large)),
        ]

    async def accept(self, submissions: Sequence[Submission]) -> list[AcceptResult]:
        """Return a result for each submission. A receipt is returned only after its commit."""
        results = await self._submit(submissions, self._batches if len(submissions) > 1 else self._singles)
        for seconds in RETRY_WAITS:
            rest = [index for index, result in enumerate(results) if isinstance(result, IdempotencyInProgress)]
            if not rest:
                break
            await asyncio.sleep(seconds)
            again = await self._submit([submissions[index] for index in rest], self._unsettled)
            for index, result in zip(rest, again, strict=True):
                results[index] = result
        return results

    async def _submit(self, submissions: Sequence[Submission], queue: WriteQueue) -> list[AcceptResult]:
        if not submissions:
            return []
        if fault := self._commit_watch.fault:
            return [CannotCommit(fault.cause, fault.fix)] * len(submissions)
        size = sum([submission.size for submission in submissions])
        results: asyncio.Future[list[AcceptResult]] = asyncio.Future()
        queue = self._large if size > MAX_BYTES_PER_BATCH else queue
        queue.put(WriteRequest(submissions, size, time.monotonic() + MAX_WAIT_SECONDS, results))
        self._unanswered[results] = len(submissions)
        try:
            return await results
        finally:
            del self._unanswered[results]

    def _refuse_unanswered(self, fault: CannotCommit) -> None:
        for results, count in self._unanswered.items():
            if not results.done():
                results.set_result([CannotCommit(fault.cause, fault.fix)] * count)

    async def _write_forever(self, queue: WriteQueue, write: Write, after_seconds: float = 0) -> NoReturn:
        while True:
            await self._write_batch(await queue.next_batch(after_seconds), write)

    async def _write_batch(self, batch: list[WriteRequest], write: Write) -> None:
        now, submissions = time.monotonic(), list[Submission]()
        for request in batch:
            if now >= request.deadline:
                _answer(request, [_overload()] * len(request.submissions))
        if not (batch := [request for request in batch if not request.results.done()]):
            return
        for request in batch:
            submissions += request.submissions
        slow = asyncio.get_running_loop().call_later(SLOW_WRITE_SECONDS, self._commit_watch.suspect)
        results = await write(submissions)
        slow.cancel()
        if any(isinstance(result, Receipt) for result in results):
            self._on_commit()
        start = 0
        for request in batch:
            _answer(request, results[start : (start := start + len(request.submissions))])

    async def _write_quickly(self, submissions: Sequence[Submission]) -> list[AcceptResult]:
        try:
            return await self._database.run(accept.accept_quickly, submissions, self._settings)
        except Exception:
            # The full transaction reports the error if it recurs. If the connection was lost, this one may have
            # committed, and that one finds its receipts.
            return accept.unsettled(submissions)

    async def _write_in_full(self, database: AsyncDatabase, submissions: Sequence[Submission]) -> list[AcceptResult]:
        try:
            try:
                return await database.run(accept.accept, submissions, self._settings)
            except DatabaseUnavailable:  # This commit too may have happened.
                return await database.run(accept.accept, submissions, self._settings)
        except DatabaseUnavailable as error:
            return [error] * len(submissions)
        except Exception as error:
            if len(submissions) > 1:
                return await self._write_singly(database, submissions)
            log.error("accept.failed", request_id=submissions[0].request_id, **describe_error(error))
            return [error if isinstance(error, DatabaseBusy) else Internal("This message could not be stored.")]

    async def _write_singly(self, database: AsyncDatabase, submissions: Sequence[Submission]) -> list[AcceptResult]:
        """Retry a failed batch one submission at a time, so that a bad one fails no other."""
        deadline = time.monotonic() + MAX_WAIT_SECONDS
        results: list[AcceptResult] = []
        for one in submissions:
            results += await self._write_in_full(database, [one]) if time.monotonic() < deadline else [_overload()]
        return results


def _answer(request: WriteRequest, results: list[AcceptResult]) -> None:
    if not request.results.done():
        request.results.set_result(results)


def _overload() -> Unavailable:
    return Unavailable("More requests are waiting than this server can take.")
