"""Joins a response's head and body, which uvicorn writes apart, into one system call and one packet."""

import asyncio
from typing import Any


class CorkedTransport:
    """Holds a write until the next one, or else until the loop's next turn."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._held = transport, b""
        self._soon = asyncio.get_running_loop().call_soon
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if self._held:
            self._release(data)
        elif data:
            self._held = data
            self._soon(self._release)

    def close(self) -> None:
        self._release()
        self._transport.close()

    def _release(self, more: bytes = b"") -> None:
        held, self._held = self._held, b""
        if held and not self.is_closing():
            self._transport.write(held + more)
