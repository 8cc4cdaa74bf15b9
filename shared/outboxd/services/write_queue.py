"""The posts that wait to be written. Accounts take turns, so one account's backlog delays no other."""

import asyncio
from collections import Counter, deque
from collections.abc import Sequence
from typing import NamedTuple

from outboxd.intake.model import Submission
from outboxd.services.accept import AcceptResult

MAX_ROWS_PER_BATCH = 500
MAX_BYTES_PER_BATCH = 2 * 1024 * 1024
# Answering a batch holds up the process, so an account with very many connections is answered a part at a time.
MAX_TURNS_PER_BATCH = 64
MAX_ROWS_WAITING = 10_000  # For each account.


class WriteRequest(NamedTuple):
    submissions: Sequence[Submission]
    size: int
    deadline: float
    results: asyncio.Future[list[AcceptResult]]


class WriteQueue:
    """There is no timer: a batch is whoever is waiting when a writer comes free."""

    def __init__(self) -> None:
        self._by_account: dict[int, deque[WriteRequest]] = {}  # In the order of their turns.
        self._rows: Counter[int] = Counter()
        self._not_empty = asyncio.Event()

    def put(self, request: WriteRequest) -> bool:
        """Queue a request, unless its account has too much waiting."""
        account = request.submissions[0].principal.account_id
        if self._rows[account] >= MAX_ROWS_WAITING:
            return False
        self._by_account.setdefault(account, deque()).append(request)
        self._rows[account] += len(request.submissions)
        self._not_empty.set()
        return True

    async def next_batch(self) -> list[WriteRequest]:
        while not self._by_account:
            self._not_empty.clear()
            await self._not_empty.wait()
        batch: list[WriteRequest] = []
        rows = size = 0
        for _ in range(MAX_TURNS_PER_BATCH):
            for account, requests in list(self._by_account.items()):
                rows += len(requests[0].submissions)
                size += requests[0].size
                if batch and (rows > MAX_ROWS_PER_BATCH or size > MAX_BYTES_PER_BATCH):
                    return batch
                batch.append(self._take(account))
            if not self._by_account:
                break
        return batch

    def _take(self, account: int) -> WriteRequest:
        requests = self._by_account.pop(account)
        request = requests.popleft()
        self._rows[account] -= len(request.submissions)
        if requests:
            self._by_account[account] = requests
        return request
