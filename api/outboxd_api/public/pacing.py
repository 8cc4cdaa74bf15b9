"""Shares the process's time and memory among the accounts that are posting."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import TypeVar

from outboxd.auth.principal import Principal
from outboxd.errors import Unavailable
from outboxd_api.http.bodies import LARGE_BODY, MEGABYTE, SMALL_BODY, Parsed, Upload, run_parser
from outboxd_api.http.shares import Share

Stored = TypeVar("Stored")

# What an account may have between parsing and the receipt: 32 single posts, and 4 batches.
SLOTS, SLOTS_OF_A_BATCH = 32, 8
MAX_WAITING = 1024
# While others post, an account may parse for one part in this many of the time. Storing takes about as much again.
PARTS = 5
BURST_SECONDS = 0.1
MAX_WAIT_SECONDS = 3
OTHERS_SECONDS = 5  # Others are posting if one did this recently.


class AccountPacer:
    """An account alone may use the whole process. While others post, its excess waits its turn."""

    def __init__(self) -> None:
        too_many = "This account is posting faster than its share of the server allows."
        self._slots, self._turns = Share(SLOTS, MAX_WAITING, too_many), Share(1, MAX_WAITING, too_many)
        # Parsing and storing a body takes several times its size, so few large ones are at that stage at once.
        self._expanded = Share(40 * MEGABYTE, 200 * MEGABYTE, "Too many large requests are under way.", Unavailable)
        self._ready_at: dict[int, float] = defaultdict(float)
        self._last_account: int | None = None
        self._shared_until = 0.0

    async def run(
        self,
        principal: Principal,
        body: Upload,
        parse: Callable[[bytes], Parsed],
        store: Callable[[Parsed], Awaitable[Stored]],
        is_batch: bool = False,
    ) -> tuple[Parsed, Stored]:
        """Read a body, parse it and store it, each when the account's share allows."""
        account, expanded = principal.account_id, 0
        with body:
            data = await body.read()
            is_alone = self._note_arrival(account)
            if is_alone and not is_batch and body.size <= SMALL_BODY:
                return (parsed := parse(data)), await store(parsed)
            slots = SLOTS_OF_A_BATCH if is_batch else 1
            async with self._slots.hold((account, is_batch, bool(principal.user)), slots):
                try:
                    async with self._turns.hold(account):
                        if (wait := self._ready_at[account] - time.monotonic()) > 0:
                            await asyncio.sleep(wait)
                        if body.size > LARGE_BODY:
                            await self._expanded.take(None, body.size)
                            expanded = body.size
                        parsed = await self._parse(account, parse, data)
                    del data
                    return parsed, await store(parsed)
                finally:
                    if expanded:
                        self._expanded.give_back(None, expanded)

    def _note_arrival(self, account: int) -> bool:
        """Return whether this account is the only one that is posting."""
        now = time.monotonic()
        if self._last_account not in (account, None):
            self._shared_until = now + OTHERS_SECONDS
        self._last_account = account
        return now >= self._shared_until

    async def _parse(self, account: int, parse: Callable[[bytes], Parsed], data: bytes) -> Parsed:
        began = time.monotonic()
        try:
            return await run_parser(parse, data)
        finally:
            if began < self._shared_until:
                cost = min((time.monotonic() - began) * PARTS, MAX_WAIT_SECONDS)
                self._ready_at[account] = max(self._ready_at[account], began - BURST_SECONDS) + cost
