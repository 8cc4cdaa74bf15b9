"""Holds what is written to clients until the event loop's next turn.

uvicorn writes a response's head and body apart, and they become one packet. The responses to one batch of posts are
also all built before any is sent, which is quicker than going in and out of the kernel for each.
"""

import asyncio
from typing import Any, ClassVar

MAX_HELD_BYTES = 16 * 1024  # More is passed on at once, so that the transport can ask the writer to pause.


class CorkedTransport:
    _holding: ClassVar[list["CorkedTransport"]] = []

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._held = transport, b""
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if not self._held:
            if not self._holding:
                asyncio.get_running_loop().call_soon(self._release_all)
            self._holding.append(self)
        self._held += data
        if len(self._held) > MAX_HELD_BYTES:
            self._release()

    def close(self) -> None:
        self._release()
        self._transport.close()

    def _release(self) -> None:
        held, self._held = self._held, b""
        if held and not self.is_closing():
            self._transport.write(held)

    @classmethod
    def _release_all(cls) -> None:
        holding, cls._holding = cls._holding, []
        for transport in holding:
            transport._release()
