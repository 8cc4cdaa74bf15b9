"""Runs `accept` for many requests at once, so that those which wait together share one statement and one commit."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, NamedTuple, NoReturn

from outboxd.config.settings import Settings
from outboxd.errors import DatabaseBusy, DatabaseUnavailable, IdempotencyInProgress, Internal, Unavailable
from outboxd.intake.model import Receipt, Submission
from outboxd.runtime.logs import describe_error, log
from outboxd.services import accept
from outboxd.services.accept import AcceptResult
from outboxd.store.db import AsyncDatabase

MAX_ROWS_PER_BATCH = 500
MAX_BYTES_PER_BATCH = 2 * 1024 * 1024
MAX_ROWS_WAITING = 10_000
MAX_WAIT_SECONDS = 10
# Two, so that one batch can be built while another commits, and one that is stuck does not stop the rest.
WRITERS = 2
CONTESTED_KEY_WAITS = (0.005, 0.02, 0.075, 0.2, 0.3, 0.4)


class _Request(NamedTuple):
    submissions: Sequence[Submission]
    size: int
    deadline: float
    results: asyncio.Future[list[AcceptResult]]


class _Queue:
    """Requests in order of arrival. There is no timer: a batch is whoever is waiting when a writer comes free."""

    def __init__(self) -> None:
        self._requests: deque[_Request] = deque()
        self._rows = 0
        self._not_empty = asyncio.Event()

    def put(self, request: _Request) -> None:
        if self._rows >= MAX_ROWS_WAITING:
            request.results.set_result(_overloaded(request))
            return
        self._requests.append(request)
        self._rows += len(request.submissions)
        self._not_empty.set()

    async def next_batch(self) -> list[_Request]:
        while not self._requests:
            self._not_empty.clear()
            await self._not_empty.wait()
        batch: list[_Request] = []
        rows = size = 0
        while self._requests:
            rows += len(self._requests[0].submissions)
            size += self._requests[0].size
            if batch and (rows > MAX_ROWS_PER_BATCH or size > MAX_BYTES_PER_BATCH):
                break
            batch.append(self._requests.popleft())
            self._rows -= len(batch[-1].submissions)
        return batch


class BatchWriter:
    def __init__(self, database: AsyncDatabase, settings: Settings, on_commit: Callable[[], None]) -> None:
        self._database, self._settings, self._on_commit = database, settings, on_commit
        self._ordinary, self._large = _Queue(), _Queue()

    def writers(self) -> list[Coroutine[Any, Any, NoReturn]]:
        return [self._write_forever(queue) for queue in [self._ordinary] * WRITERS + [self._large]]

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

    def _submit(self, submissions: Sequence[Submission]) -> asyncio.Future[list[AcceptResult]]:
        size = sum(submission.size for submission in submissions)
        results = asyncio.get_running_loop().create_future()
        queue = self._large if size > MAX_BYTES_PER_BATCH else self._ordinary
        queue.put(_Request(submissions, size, time.monotonic() + MAX_WAIT_SECONDS, results))
        return results

    async def _write_forever(self, queue: _Queue) -> NoReturn:
        while True:
            await self._write_batch(await queue.next_batch())

    async def _write_batch(self, batch: list[_Request]) -> None:
        now = time.monotonic()
        timely = [request for request in batch if now < request.deadline]
        submissions = [submission for request in timely for submission in request.submissions]
        results = iter(await self._write(submissions) if submissions else ())
        for request in batch:
            own = [next(results) for _ in request.submissions] if now < request.deadline else _overloaded(request)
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
        results: dict[int, AcceptResult] = {}
        # If the connection is lost, this may have committed. The next step then finds its receipts.
        with contextlib.suppress(DatabaseUnavailable):
            results |= await self._database.run(accept.accept_new, submissions, self._settings)
        if rest := {index: one for index, one in enumerate(submissions) if index not in results}:
            results |= zip(rest, await self._accept_in_full(list(rest.values())), strict=True)
        if any(isinstance(result, Receipt) for result in results.values()):
            self._on_commit()
        return [results[index] for index in range(len(submissions))]

    async def _accept_in_full(self, submissions: Sequence[Submission]) -> list[AcceptResult]:
        try:
            return await self._database.run(accept.accept, submissions, self._settings)
        except DatabaseUnavailable:  # This commit too may have happened.
            return await self._database.run(accept.accept, submissions, self._settings)


def _overload() -> Unavailable:
    return Unavailable("More requests are waiting than this server can take.")


def _overloaded(request: _Request) -> list[AcceptResult]:
    return [_overload()] * len(request.submissions)
