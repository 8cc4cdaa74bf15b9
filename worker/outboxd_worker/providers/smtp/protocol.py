"""The transport under an SMTP session: it reads whole replies, respects back-pressure and keeps one timer."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from time import monotonic

MAX_REPLY_LENGTH = 65_536


class ReplyProtocol(asyncio.Protocol, ABC):
    def __init__(self, transport: asyncio.Transport, shortest_timeout: float) -> None:
        self._loop = asyncio.get_running_loop()
        self._transport = transport
        self._on_reply: Callable[[bytes], None] = self._unexpected
        self._progress_at = monotonic()
        self._partial_line = self._earlier_lines = b""
        self._paused = False
        self._when_writable: Callable[[], None] | None = None
        self._shortest_timeout = shortest_timeout
        self._timer = self._loop.call_later(shortest_timeout, self._guarded, self._watch)
        self.closed = asyncio.Event()
        transport.set_protocol(self)

    @abstractmethod
    def _timeout(self) -> float:
        """Return how long the present wait may last."""

    @abstractmethod
    def _timed_out(self) -> None: ...

    @abstractmethod
    def _broken(self, how: str) -> None:
        """Handle a session that cannot go on. It must call `_abort`."""

    @abstractmethod
    def _crashed(self, error: Exception) -> None:
        """Handle an exception in a callback. The event loop would only log it, and then flush the connection."""

    @abstractmethod
    def _unexpected(self, reply: bytes) -> None: ...

    def data_received(self, data: bytes) -> None:
        lines = (self._partial_line + data).split(b"\n")
        self._partial_line = lines.pop()
        try:
            for line in lines:
                if line[3:4] == b"-":
                    self._earlier_lines += line + b"\n"
                    if len(self._earlier_lines) > MAX_REPLY_LENGTH:
                        break
                    continue
                if self._earlier_lines:
                    line, self._earlier_lines = self._earlier_lines + line, b""
                self._progress_at = monotonic()  # Only whole replies count, so a trickle times out too.
                self._on_reply(line)
            if len(self._partial_line) + len(self._earlier_lines) > MAX_REPLY_LENGTH:
                self._broken("The relay's reply has no end")
        except Exception as error:
            self._crashed(error)

    def eof_received(self) -> None:
        self.connection_lost(None)  # Now, rather than after the transport has tried to flush.

    def connection_lost(self, exc: Exception | None) -> None:
        if not self.closed.is_set():
            self._guarded(lambda: self._broken("The connection was lost"))

    def pause_writing(self) -> None:
        self._paused = True

    def resume_writing(self) -> None:
        self._paused = False
        self._loop.call_soon(self._guarded, self._continue_writing)

    def _write(self, data: bytes) -> None:
        # A transport can be dead a moment before it says so, and uvloop raises on a write to it.
        if not self._transport.is_closing():
            self._transport.write(data)

    def _once_writable(self, step: Callable[[], None]) -> None:
        """Run `step` when the send buffer has room, and after other connections have had a turn."""
        self._when_writable = step
        self._loop.call_soon(self._guarded, self._continue_writing)

    def _continue_writing(self) -> None:
        if not self._paused and (step := self._when_writable):
            self._when_writable, self._progress_at = None, monotonic()
            step()

    def _watch(self) -> None:
        # No wait is shorter than the shortest, so the timer is never late, and no mail has to reset it.
        left = self._progress_at + self._timeout() - monotonic()
        wait = min(max(left, 0.001), self._shortest_timeout)
        self._timer = self._loop.call_later(wait, self._guarded, self._watch)
        if left <= 0:
            self._timed_out()

    def _guarded(self, step: Callable[[], None]) -> None:
        try:
            step()
        except Exception as error:
            self._crashed(error)

    def _abort(self) -> None:
        """Drop the connection. `close` would flush the send buffer, and a dot in it would send the mail."""
        self._on_reply = lambda reply: None
        self._when_writable = None
        self._timer.cancel()
        self.closed.set()
        self._transport.abort()
