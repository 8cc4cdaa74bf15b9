"""Shares the time and the memory that parsing takes among the accounts that are posting."""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable

from outboxd.errors import Unavailable
from outboxd_api.http.bodies import LARGE_BODY, MEGABYTE, Body, Parsed, run_parser
from outboxd_api.http.shares import Share

# While others are posting, an account may parse for one part in this many of the time. Storing takes as much again.
PARTS = 5
BURST_SECONDS = 0.1
MAX_WAIT_SECONDS = 3
OTHERS_SECONDS = 5  # Others are posting if one did this recently.


class Pacer:
    """Parses an account's posts one at a time. While other accounts are posting, it waits between costly ones."""

    def __init__(self) -> None:
        self._turns = Share(1, 1000, "This account is posting faster than its share of the server allows.")
        # Parsing and storing a body takes several times its size, so few large ones are at that stage at once.
        self._expanded = Share(40 * MEGABYTE, 200 * MEGABYTE, "Too many large requests are under way.", Unavailable)
        self._ready_at: dict[int, float] = defaultdict(float)
        self._last_account: int | None = None
        self._shared_until = 0.0

    @contextlib.asynccontextmanager
    async def parsed(self, body: Body, account: int, parser: Callable[[bytes], Parsed]) -> AsyncIterator[Parsed]:
        """Read and parse a body. Its memory is counted until the block ends."""
        with body:
            data = await body.read()
            self._note_arrival(account)
            async with contextlib.AsyncExitStack() as memory:
                async with self._turns.hold(account):
                    if (wait := self._ready_at[account] - time.monotonic()) > 0:
                        await asyncio.sleep(wait)
                    if body.size > LARGE_BODY:
                        await memory.enter_async_context(self._expanded.hold(None, body.size))
                    began = time.monotonic()
                    try:
                        result = await run_parser(parser, data)
                    finally:
                        del data
                        self._charge(account, began)
                yield result

    def _note_arrival(self, account: int) -> None:
        if self._last_account not in (account, None):
            self._shared_until = time.monotonic() + OTHERS_SECONDS
        self._last_account = account

    def _charge(self, account: int, began: float) -> None:
        if began < self._shared_until:
            cost = min((time.monotonic() - began) * PARTS, MAX_WAIT_SECONDS)
            self._ready_at[account] = max(self._ready_at[account], began - BURST_SECONDS) + cost
