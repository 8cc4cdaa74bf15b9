"""Reads request bodies within limits of size, time and memory."""

import asyncio
from collections.abc import Callable
from types import TracebackType
from typing import ClassVar, Self, TypeVar

from starlette.requests import ClientDisconnect, Request

from outboxd.errors import RequestTimeout, TooLarge, Unavailable

MEGABYTE = 1024 * 1024
MAX_BYTES_HELD = 200 * MEGABYTE
LARGE_BODY = MEGABYTE
READ_SECONDS = 300

Parsed = TypeVar("Parsed")


class Body:
    """One request's body. While the block lasts, its bytes count against the process's share of memory."""

    _held_by_all: ClassVar[int] = 0

    def __init__(self, request: Request, limit: int) -> None:
        self._request, self._limit = request, limit
        self.size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        Body._held_by_all -= self.size

    async def parse(self, parser: Callable[[bytes], Parsed]) -> Parsed:
        """Read the body and parse it. A large one is parsed in a thread, so that small requests are not held up."""
        data = await self.read()
        return await asyncio.to_thread(parser, data) if self.size > LARGE_BODY else parser(data)

    async def read(self) -> bytes:
        self._check_size(int(self._request.headers.get("content-length") or 0))
        chunks: list[bytes] = []
        # Most bodies come whole, and need no timer.
        if await self._read_into(chunks):
            try:
                async with asyncio.timeout(READ_SECONDS):
                    while await self._read_into(chunks):
                        pass
            except TimeoutError:
                raise RequestTimeout(f"The body did not arrive within {READ_SECONDS} seconds.") from None
        return b"".join(chunks)

    async def _read_into(self, chunks: list[bytes]) -> bool:
        """Read one chunk, and return whether more is to come."""
        message = await self._request.receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunks.append(message["body"])
        self._hold(len(message["body"]))
        return bool(message.get("more_body"))

    def _hold(self, size: int) -> None:
        self.size += size
        Body._held_by_all += size
        self._check_size(self.size)
        # Large uploads are refused first, so that they cannot crowd out ordinary mail.
        if Body._held_by_all > MAX_BYTES_HELD * (1 if self.size > LARGE_BODY else 2):
            raise Unavailable("Too many large requests are under way.")

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise TooLarge(f"The body may be at most {self._limit:,} bytes.")
