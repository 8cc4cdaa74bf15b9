"""Runs `accept` for many requests at once, so that those which wait together share one statement and one commit."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Coroutine, Sequence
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
# Two for a queue, so that one batch can be built while another commits, and one that is stuck does not stop the rest.
WRITERS = 2
CONTESTED_KEY_WAITS = (0.005, 0.02, 0.075, 0.2, 0.3, 0.4)


class BatchWriter:
    """Single posts, batch posts and large posts each have their own queue and writers, so none waits behind another.

    Large posts also have their own connection, because a connection keeps a buffer as large as its largest statement.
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
        self._singles, self._batches, self._large = WriteQueue(), WriteQueue(), WriteQueue()
        self._unanswered: dict[asyncio.Future[list[AcceptResult]], int] = {}
        commit_watch.on_fault = self._refuse_unanswered

    def writers(self) -> list[Coroutine[Any, Any, NoReturn]]:
        return [self._write_forever(queue) for queue in [self._singles, self._batches] * WRITERS + [self._large]]

    async def accept(self, submissions: Sequence[Submission]) -> list[AcceptResult]:
        """Return a result for each submission. A receipt is returned only after its commit."""
        results = await self._submit(submissions)
        for seconds in CONTESTED_KEY_WAITS:
            contested = [index for index, result in enumerate(results) if isinstance(result, IdempotencyInProgress)]
            if not contested:
                break
            await asyncio.sleep(seconds)
            again = await self._submit([submissions[index] for index in contested])
            for index, result in zip(contested, again, strict=True):
                results[index] = result
        return results

    async def _submit(self, submissions: Sequence[Submission]) -> list[AcceptResult]:
        if not submissions:
            return []
        if fault := self._commit_watch.fault:
            return [CannotCommit(fault.cause, fault.fix)] * len(submissions)
        size = sum(submission.size for submission in submissions)
        results: asyncio.Future[list[AcceptResult]] = asyncio.get_running_loop().create_future()
        queue = self._large if size > MAX_BYTES_PER_BATCH else self._batches if len(submissions) > 1 else self._singles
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

    async def _write_forever(self, queue: WriteQueue) -> NoReturn:
        while True:
            await self._write_batch(await queue.next_batch())

    async def _write_batch(self, batch: list[WriteRequest]) -> None:
        now = time.monotonic()
        batch = [request for request in batch if not request.results.done()]
        submissions = [one for request in batch if now < request.deadline for one in request.submissions]
        slow = asyncio.get_running_loop().call_later(SLOW_WRITE_SECONDS, self._commit_watch.suspect)
        results = iter(await self._write(submissions) if submissions else ())
        slow.cancel()
        for request in batch:
            own = [next(results) if now < request.deadline else _overload() for _ in request.submissions]
            if not request.results.done():
                request.results.set_result(own)

    async def _write(self, submissions: Sequence[Submission]) -> list[AcceptResult]:
        try:
            return await self._commit(submissions)
        except DatabaseUnavailable as error:
            return [error] * len(submissions)
        except Exception as error:
            if len(submissions) > 1:
                return await self._write_singly(submissions)
            log.error("accept.failed", request_id=submissions[0].request_id, **describe_error(error))
            return [error if isinstance(error, DatabaseBusy) else Internal("This message could not be stored.")]

    async def _write_singly(self, submissions: Sequence[Submission]) -> list[AcceptResult]:
        """Retry a failed batch one submission at a time, so that a bad one fails no other."""
        deadline = time.monotonic() + MAX_WAIT_SECONDS
        results: list[AcceptResult] = []
        for submission in submissions:
            results += await self._write([submission]) if time.monotonic() < deadline else [_overload()]
        return results

    async def _commit(self, submissions: Sequence[Submission]) -> list[AcceptResult]:
        is_large = sum(submission.size for submission in submissions) > MAX_BYTES_PER_BATCH
        database = self._database_for_large if is_large else self._database
        results: dict[int, AcceptResult] = {}
        # If the connection is lost, this may have committed. The next step then finds its receipts.
        with contextlib.suppress(DatabaseUnavailable):
            results |= await database.run(accept.accept_new, submissions, self._settings)
        if rest := {index: one for index, one in enumerate(submissions) if index not in results}:
            results |= zip(rest, await self._accept_in_full(database, list(rest.values())), strict=True)
        if any(isinstance(result, Receipt) for result in results.values()):
            self._on_commit()
        return [results[index] for index in range(len(submissions))]

    async def _accept_in_full(self, database: AsyncDatabase, submissions: Sequence[Submission]) -> list[AcceptResult]:
        try:
            return await database.run(accept.accept, submissions, self._settings)
        except DatabaseUnavailable:  # This commit too may have happened.
            return await database.run(accept.accept, submissions, self._settings)


def _overload() -> Unavailable:
    return Unavailable("More requests are waiting than this server can take.")
