"""One client's connection: buffered input, replies that are sent together, and STARTTLS."""

import asyncio
import ssl
import time
from collections.abc import Callable
from typing import cast

from outboxd_api.smtp.replies import Hangup

MAX_COMMAND = 2048
MAX_BYTES_AHEAD = 64 * 1024  # Reading pauses while this much waits for the session.
MAX_UNREAD_REPLIES = 256 * 1024
HANDSHAKE_SECONDS = 10
CLOSE_SECONDS = 5


class Channel(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(self, on_open: Callable[["Channel"], None]) -> None:
        self.buffer = bytearray()
        self.deadline = float("inf")  # Of the present wait for input. The server checks it, which spares a timer.
        self._on_open = on_open
        self._replies: list[str] = []
        self._waiter: asyncio.Future[None] | None = None
        self._ended = self._paused = False

    @property
    def is_encrypted(self) -> bool:
        return self._transport.get_extra_info("ssl_object") is not None

    @property
    def peer(self) -> str | None:
        return address[0] if (address := self._transport.get_extra_info("peername")) else None

    def reply(self, text: str) -> None:
        """Queue a reply. It is sent once the input runs out, so pipelined commands share one write."""
        self._replies.append(f"{text}\r\n")

    async def read_line(self, deadline: float) -> bytes:
        while (end := self.buffer.find(b"\n", 0, MAX_COMMAND)) < 0:
            if len(self.buffer) >= MAX_COMMAND:
                raise Hangup(f"500 5.5.2 A command may be at most {MAX_COMMAND} bytes.")
            await self.read_more(deadline)
        line = bytes(self.buffer[:end])
        del self.buffer[: end + 1]
        return line.strip()

    async def read_more(self, deadline: float) -> None:
        """Wait until the buffer may have grown. Raise Hangup if it never will."""
        self.flush()
        if self._ended or self._transport.get_write_buffer_size() > MAX_UNREAD_REPLIES:
            raise Hangup
        if time.monotonic() > deadline:
            raise timed_out()
        self._resume()
        self.deadline, self._waiter = deadline, asyncio.get_running_loop().create_future()
        try:
            await self._waiter
        finally:
            self.deadline, self._waiter = float("inf"), None

    def interrupt(self, hangup: Hangup) -> None:
        """End the wait for input, if there is one."""
        if self._waiter and not self._waiter.done():
            self._waiter.set_exception(hangup)

    async def start_tls(self, context: ssl.SSLContext) -> None:
        self.flush()
        self.buffer.clear()  # Anyone on the path could have added what came before the handshake.
        self._resume()
        if self._ended:
            raise Hangup
        try:
            encrypted = await asyncio.get_running_loop().start_tls(
                self._transport, self, context, server_side=True, ssl_handshake_timeout=HANDSHAKE_SECONDS
            )
        except OSError:
            raise Hangup from None
        if encrypted is None:
            raise Hangup
        self._transport = encrypted

    def flush(self) -> None:
        if self._replies and not self._transport.is_closing():
            self._transport.write("".join(self._replies).encode("ascii", "replace"))
        self._replies.clear()

    def close(self) -> None:
        self.flush()
        self._transport.close()
        asyncio.get_running_loop().call_later(CLOSE_SECONDS, self._transport.abort)  # The client may not be reading.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._on_open(self)

    def data_received(self, data: bytes) -> None:
        self.buffer += data
        if len(self.buffer) > MAX_BYTES_AHEAD and not self._paused:
            self._paused = True
            self._transport.pause_reading()
        self._wake()

    def eof_received(self) -> bool:
        self.connection_lost(None)
        return not self.is_encrypted  # The client may still read the replies that it is owed.

    def connection_lost(self, error: Exception | None) -> None:
        self._ended = True
        self._wake()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _resume(self) -> None:
        if self._paused and not self._transport.is_closing():
            self._paused = False
            self._transport.resume_reading()


def timed_out() -> Hangup:
    return Hangup("421 4.4.2 You took too long. Connect again.")
