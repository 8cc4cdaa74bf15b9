"""The posts that wait to be written. Accounts take turns, so one account's backlog delays no other."""

import asyncio
import time
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from outboxd.intake.model import Submission
from outboxd.services.accept import AcceptResult

MAX_ROWS_PER_BATCH = 500
MAX_BYTES_PER_BATCH = 2 * 1024 * 1024


class WriteRequest(NamedTuple):
    submissions: Sequence[Submission]
    size: int
    deadline: float
    results: asyncio.Future[list[AcceptResult]]


class WriteQueue:
    """A batch is whoever is waiting when a writer comes free."""

    def __init__(self) -> None:
        self._by_account: dict[int, deque[WriteRequest]] = {}  # In the order of their turns.
        self._not_empty = asyncio.Event()
        self._waiting_since = 0.0

    def put(self, request: WriteRequest) -> None:
        if not self._by_account:
            self._waiting_since = time.monotonic()
            self._not_empty.set()
        self._by_account.setdefault(request.submissions[0].principal.account_id, deque()).append(request)

    async def next_batch(self, after_seconds: float = 0) -> list[WriteRequest]:
        """Take a batch, once posts have been waiting for this long."""
        while True:
            if not self._by_account:
                self._not_empty.clear()
                await self._not_empty.wait()
            elif (wait := self._waiting_since + after_seconds - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            else:
                return self._take()

    def _take(self) -> list[WriteRequest]:
        batch: list[WriteRequest] = []
        rows = size = 0
        while self._by_account:
            account, requests = next(iter(self._by_account.items()))
            rows += len(requests[0].submissions)
            size += requests[0].size
            if batch and (rows > MAX_ROWS_PER_BATCH or size > MAX_BYTES_PER_BATCH):
                break
            batch.append(requests.popleft())
            del self._by_account[account]
            if requests:
                self._by_account[account] = requests
        return batch
