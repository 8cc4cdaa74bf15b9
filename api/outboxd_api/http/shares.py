"""Limits how much of something, such as memory or connections, each caller may hold at once."""

import asyncio
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from outboxd.errors import OutboxdError, TooManyRequests

WAIT_SECONDS = 5


@dataclass(slots=True)
class _Usage:
    held: int = 0
    wanted: int = 0
    waiting: deque[tuple[int, asyncio.Future[None]]] = field(default_factory=deque)


class Share:
    """Each caller may hold `limit`, and queue for `max_waiting` more for WAIT_SECONDS. Past that it is refused.

    A caller that holds nothing gets any amount.
    """

    def __init__(
        self, limit: int, max_waiting: int, refusal: str, error: Callable[[str], OutboxdError] = TooManyRequests
    ) -> None:
        self._limit, self._max_waiting, self._refusal, self._error = limit, max_waiting, refusal, error
        self._usage: dict[Hashable, _Usage] = {}

    def hold(self, caller: Hashable, amount: int = 1) -> "Hold":
        return Hold(self, caller, amount)

    async def take(self, caller: Hashable, amount: int) -> None:
        if (usage := self._usage.get(caller)) is None:
            self._usage[caller] = _Usage(amount)
        elif not usage.waiting and usage.held + amount <= self._limit:
            usage.held += amount
        elif usage.wanted + amount > self._max_waiting:
            raise self._error(self._refusal)
        else:
            await self._wait(caller, usage, amount)

    def give_back(self, caller: Hashable, amount: int) -> None:
        usage = self._usage[caller]
        usage.held -= amount
        while usage.waiting and (not usage.held or usage.held + usage.waiting[0][0] <= self._limit):
            amount, granted = usage.waiting.popleft()
            usage.wanted -= amount
            usage.held += amount
            granted.set_result(None)
        if not usage.held:
            del self._usage[caller]

    async def _wait(self, caller: Hashable, usage: _Usage, amount: int) -> None:
        granted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        usage.waiting.append((amount, granted))
        usage.wanted += amount
        try:
            await asyncio.wait([granted], timeout=WAIT_SECONDS)
            if not granted.done():
                raise self._error(self._refusal)
        except BaseException:
            if not granted.done():
                usage.waiting.remove((amount, granted))
                usage.wanted -= amount
            self.give_back(caller, amount if granted.done() else 0)
            raise


@dataclass(slots=True)
class Hold:
    """Holds part of a share for an `async with` block."""

    share: Share
    caller: Hashable
    amount: int

    async def __aenter__(self) -> None:
        await self.share.take(self.caller, self.amount)

    async def __aexit__(self, *_: object) -> None:
        self.share.give_back(self.caller, self.amount)
