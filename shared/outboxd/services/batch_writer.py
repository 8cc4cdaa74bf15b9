"""Lets requests that wait at the same moment share one statement and one commit."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, NamedTuple, NoReturn

from outboxd.errors import DatabaseAway, DatabaseBusy, IdempotencyInProgress, Internal, Unavailable
from outboxd.intake.model import Receipt, Submission
from outboxd.runtime.logs import describe_error, log
from outboxd.services import accept
from outboxd.services.accept import Answer, Terms
from outboxd.store.db.engine import AsyncDatabase
from outboxd.store.db.modes import ONE_STATEMENT

MOST_ROWS_A_BATCH = 500
MOST_BYTES_A_BATCH = 2 * 1024 * 1024
MOST_ROWS_WAITING = 10_000
LONGEST_WAIT_SECONDS = 10
# Two, so that one batch can be built while another commits, and one that is stuck does not stop the rest.
WRITERS = 2
WAITS_FOR_ANOTHER_ATTEMPT = (0.005, 0.02, 0.075, 0.2, 0.3, 0.4)


class _Request(NamedTuple):
    submissions: Sequence[Submission]
    size: int
    deadline: float
    answers: asyncio.Future[list[Answer]]


class _Line:
    """Requests in order of arrival. There is no timer: a batch is whoever is waiting when a writer comes free."""

    def __init__(self) -> None:
        self._requests: deque[_Request] = deque()
        self._rows = 0
        self._occupied = asyncio.Event()

    def join(self, request: _Request) -> None:
        if self._rows >= MOST_ROWS_WAITING:
            request.answers.set_result(_overloaded(request))
            return
        self._requests.append(request)
        self._rows += len(request.submissions)
        self._occupied.set()

    async def next_batch(self) -> list[_Request]:
        while not self._requests:
            self._occupied.clear()
            await self._occupied.wait()
        batch: list[_Request] = []
        rows = size = 0
        while self._requests:
            rows += len(self._requests[0].submissions)
            size += self._requests[0].size
            if batch and (rows > MOST_ROWS_A_BATCH or size > MOST_BYTES_A_BATCH):
                break
            batch.append(self._requests.popleft())
            self._rows -= len(batch[-1].submissions)
        return batch


class Acceptor:
    def __init__(self, database: AsyncDatabase, terms: Terms, on_commit: Callable[[], None]) -> None:
        self._database, self._terms, self._on_commit = database, terms, on_commit
        self._ordinary, self._large = _Line(), _Line()

    def writers(self) -> list[Coroutine[Any, Any, NoReturn]]:
        return [self._write_forever(line) for line in [self._ordinary] * WRITERS + [self._large]]

    async def accept(self, submissions: Sequence[Submission]) -> list[Answer]:
        """An answer for each submission. A receipt is returned only after its commit."""
        answers = await self._submit(submissions)
        for seconds in WAITS_FOR_ANOTHER_ATTEMPT:
            contested = [place for place, answer in enumerate(answers) if isinstance(answer, IdempotencyInProgress)]
            if not contested:
                break
            await asyncio.sleep(seconds)
            again = await self._submit([submissions[place] for place in contested])
            for place, answer in zip(contested, again, strict=True):
                answers[place] = answer
        return answers

    def _submit(self, submissions: Sequence[Submission]) -> asyncio.Future[list[Answer]]:
        size = sum(submission.size for submission in submissions)
        answers = asyncio.get_running_loop().create_future()
        line = self._large if size > MOST_BYTES_A_BATCH else self._ordinary
        line.join(_Request(submissions, size, time.monotonic() + LONGEST_WAIT_SECONDS, answers))
        return answers

    async def _write_forever(self, line: _Line) -> NoReturn:
        while True:
            await self._write_batch(await line.next_batch())

    async def _write_batch(self, batch: list[_Request]) -> None:
        now = time.monotonic()
        timely = [request for request in batch if now < request.deadline]
        submissions = [submission for request in timely for submission in request.submissions]
        answers = iter(await self._write(submissions) if submissions else ())
        for request in batch:
            own = [next(answers) for _ in request.submissions] if now < request.deadline else _overloaded(request)
            if not request.answers.done():
                request.answers.set_result(own)

    async def _write(self, submissions: Sequence[Submission]) -> list[Answer]:
        try:
            return await self._commit(submissions)
        except DatabaseAway as error:
            return [error] * len(submissions)
        except Exception as error:
            if len(submissions) > 1:
                return await self._write_singly(submissions)
            log.error("accept.failed", request_id=submissions[0].request_id, **describe_error(error))
            return [error if isinstance(error, DatabaseBusy) else Internal("This message could not be stored.")]

    async def _write_singly(self, submissions: Sequence[Submission]) -> list[Answer]:
        """Batch-mates never share a fate. The deadline is for when the fault is the database's, and so everyone's."""
        deadline = time.monotonic() + LONGEST_WAIT_SECONDS
        answers: list[Answer] = []
        for submission in submissions:
            answers += await self._write([submission]) if time.monotonic() < deadline else [_overload()]
        return answers

    async def _commit(self, submissions: Sequence[Submission]) -> list[Answer]:
        try:
            answers = await self._database.run(accept.accept_new, submissions, self._terms, mode=ONE_STATEMENT)
        except DatabaseAway:
            answers = {}  # It may have committed. If so, the next step finds its receipts, on a new connection.
        if rest := {place: one for place, one in enumerate(submissions) if place not in answers}:
            answers |= zip(rest, await self._accept_in_full(list(rest.values())), strict=True)
        if any(isinstance(answer, Receipt) for answer in answers.values()):
            self._on_commit()
        return [answers[place] for place in range(len(submissions))]

    async def _accept_in_full(self, submissions: Sequence[Submission]) -> list[Answer]:
        try:
            return await self._database.run(accept.accept, submissions, self._terms)
        except DatabaseAway:  # This commit too may have happened.
            return await self._database.run(accept.accept, submissions, self._terms)


def _overload() -> Unavailable:
    return Unavailable("More requests are waiting than this server can take.")


def _overloaded(request: _Request) -> list[Answer]:
    return [_overload()] * len(request.submissions)
