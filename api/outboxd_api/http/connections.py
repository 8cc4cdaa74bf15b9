"""Limits on clients' connections: their number, and the time for a request's head. uvicorn has neither.

`Connection` stands between asyncio and uvicorn's protocol, and uses only asyncio's interface to both.
"""

import asyncio
import math
import resource
import time
from typing import Any, ClassVar, cast

from uvicorn.protocols.http.zttp_impl import ZttpProtocol

from outboxd.runtime.logs import log
from outboxd_api.http.coalescing import CorkedTransport
from outboxd_api.http.watchdog import Watchdog

MAX_CONNECTIONS = 4096
SPARE_FILES = 128  # For Postgres, Redis and the like.
HEAD_SECONDS = 10
MAX_BYTES_AHEAD = 256 * 1024  # What a client may send beyond the request that is being answered.

_heads = Watchdog()


def raise_file_limit() -> int:
    """Ask for enough files for MAX_CONNECTIONS, and return how many connections the limit then allows."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MAX_CONNECTIONS + SPARE_FILES
    files = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, files), hard))
    return max(files - SPARE_FILES, files // 2)


class Connection(asyncio.Protocol):
    """The application finds it in `scope["state"]`, and tells it when each request begins and ends."""

    _open: ClassVar[set["Connection"]] = set()
    _max_open: ClassVar[int] = 0

    def __init__(self, app_state: dict[str, Any], **options: Any) -> None:
        self._http = ZttpProtocol(app_state=app_state | {"connection": self}, **options)
        self._requests = 0
        self._allowance = math.inf
        self._was_answered = False
        self._last_used = time.monotonic()
        Connection._max_open = Connection._max_open or raise_file_limit()

    def begin_request(self, body_bytes: float) -> None:
        self._requests += 1
        self._last_used = time.monotonic()
        _heads.stop(self)
        self.expect(body_bytes)

    def expect(self, body_bytes: float) -> None:
        self._allowance = body_bytes + MAX_BYTES_AHEAD

    def end_request(self) -> None:
        self._requests -= 1
        self._was_answered = True

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if len(self._open) >= self._max_open:
            self._make_room()
        self._open.add(self)
        _heads.start(self, HEAD_SECONDS, self._transport.abort)
        self._http.connection_made(cast(asyncio.Transport, CorkedTransport(self._transport)))

    def data_received(self, data: bytes) -> None:
        if self._requests:
            self._allowance -= len(data)
            if self._allowance < 0:
                return self._transport.abort()
        else:
            _heads.start(self, HEAD_SECONDS, self._transport.abort)
        return self._http.data_received(data)

    def connection_lost(self, error: Exception | None) -> None:
        self._open.discard(self)
        _heads.stop(self)
        self._http.connection_lost(error)

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()

    @classmethod
    def _make_room(cls) -> None:
        """Close an eighth of the connections: first those that were never answered, and the oldest of them."""
        log.warning("connections.too_many", limit=cls._max_open)
        by_worth = sorted(cls._open, key=lambda one: (one._was_answered, one._last_used))
        for connection in by_worth[: len(by_worth) // 8 + 1]:
            cls._open.remove(connection)
            connection._transport.abort()
