"""Reads request bodies within limits of size, time and memory."""

import asyncio
import io
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Self, TypeVar

from starlette.requests import ClientDisconnect, Request

from outboxd.auth.principal import Principal
from outboxd.errors import RequestTimeout, TooLarge, Unavailable
from outboxd_api.http.headers import headers_of
from outboxd_api.http.shares import Hold, Share
from outboxd_api.http.watchdog import Watchdog

MEGABYTE = 1024 * 1024
SMALL_BODY = 32 * 1024  # It costs no more than its connection does, so it needs no share.
LARGE_BODY = MEGABYTE
READ_SECONDS = 300
STALL_SECONDS = 30

Parsed = TypeVar("Parsed")

_TOO_SLOW = f"A body must arrive within {READ_SECONDS} seconds, with no pause of {STALL_SECONDS}."
_reads = Watchdog()


def _callers_share(megabytes: float, whose: str) -> Share:
    size = int(megabytes * MEGABYTE)
    return Share(size, 2 * size, f"Too many large requests {whose} are under way. Send fewer at once.")


def _process_share(megabytes: int) -> Share:
    size = megabytes * MEGABYTE
    return Share(size, 2 * size, "Too many large requests are under way.", Unavailable)


# Large bodies have shares of their own, so that they cannot crowd out ordinary mail.
_ACCOUNT, _ACCOUNT_LARGE = _callers_share(16, "of this account"), _callers_share(80, "of this account")
_PROCESS, _PROCESS_LARGE = _process_share(64), _process_share(200)
_USER, _ACCOUNTS_USERS = _callers_share(0.25, "of this user"), _callers_share(8, "from this account's pages")
_WITHOUT_KEY = _callers_share(16, "to this address")


def shares_of(principal: Principal, is_large: bool) -> list[tuple[Share, Hashable]]:
    process = (_PROCESS_LARGE if is_large else _PROCESS, None)
    if principal.user:
        return [(_USER, principal.scope_id), (_ACCOUNTS_USERS, principal.account_id), process]
    return [(_ACCOUNT_LARGE if is_large else _ACCOUNT, principal.account_id), process]


class Upload(ABC):
    """What a caller is sending. While the block lasts, it counts against that caller's share of memory."""

    def __init__(self) -> None:
        self._room = SMALL_BODY
        self._holds: list[Hold] = []
        self.size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for hold in self._holds:
            hold.share.give_back(hold.caller, hold.amount)

    @abstractmethod
    async def read(self) -> bytes: ...

    @abstractmethod
    def _shares(self, is_large: bool) -> list[tuple[Share, Hashable]]: ...

    async def _reserve(self, size: int) -> None:
        for share, caller in self._shares(is_large=size > LARGE_BODY):
            await share.take(caller, size)
            self._holds.append(share.hold(caller, size))
        self._room = size


class Body(Upload):
    """One request's body."""

    def __init__(self, request: Request, limit: int) -> None:
        super().__init__()
        self._request, self._limit = request, limit

    async def parse(self, parser: Callable[[bytes], Parsed]) -> Parsed:
        return await run_parser(parser, await self.read())

    async def read(self) -> bytes:
        announced = int(headers_of(self._request.scope).get(b"content-length") or 0)
        self._check_size(announced)
        if announced > self._room:
            await self._reserve(announced)
        data, deadline = io.BytesIO(), time.monotonic() + READ_SECONDS
        while await self._read_into(data, min(deadline - time.monotonic(), STALL_SECONDS)):
            if self.size > self._room:  # The body is chunked, so assume the most.
                await self._reserve(self._limit if self.size > LARGE_BODY else min(self._limit, LARGE_BODY))
        return data.getvalue()

    async def _read_into(self, data: io.BytesIO, seconds: float) -> bool:
        """Read one chunk, and return whether more is to come."""
        if seconds <= 0:
            raise RequestTimeout(_TOO_SLOW)
        task = asyncio.current_task()
        assert task
        _reads.start(self, seconds, task.cancel)
        try:
            message = await self._request.receive()
        except asyncio.CancelledError:
            if _reads.is_watching(self) or task.uncancel():
                raise
            raise RequestTimeout(_TOO_SLOW) from None
        finally:
            _reads.stop(self)
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        self.size += data.write(message["body"])
        self._check_size(self.size)
        return bool(message.get("more_body"))

    def _shares(self, is_large: bool) -> list[tuple[Share, Hashable]]:
        if principal := self._request.scope.get("principal"):
            return shares_of(principal, is_large)
        return [(_WITHOUT_KEY, self._request.scope["path"]), (_PROCESS_LARGE if is_large else _PROCESS, None)]

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise TooLarge(f"The body may be at most {self._limit:,} bytes.")


async def run_parser(parser: Callable[[bytes], Parsed], data: bytes) -> Parsed:
    """Parse a large body in a thread, so that small requests are not held up."""
    return await asyncio.to_thread(parser, data) if len(data) > LARGE_BODY else parser(data)
