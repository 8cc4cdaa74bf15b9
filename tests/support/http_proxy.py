"""A forward proxy on loopback. Whatever host is asked for, it connects to that port on loopback."""

import asyncio
import contextlib
import re


class HttpProxy:
    def __init__(self):
        self.heads = []  # The first request on each connection, without its body.
        self.refusal = None  # A status line to answer with.
        self._tasks = []

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _serve(self, reader, writer):
        self._tasks.append(asyncio.current_task())
        with contextlib.closing(writer), contextlib.suppress(asyncio.CancelledError, ConnectionError):
            head = await reader.readuntil(b"\r\n\r\n")
            self.heads.append(head.decode())
            if self.refusal:
                writer.write(f"HTTP/1.1 {self.refusal}\r\nContent-Length: 0\r\n\r\n".encode())
                return
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", int(re.search(rb":(\d+)", head)[1]))
            with contextlib.closing(far_writer):
                if head.startswith(b"CONNECT"):
                    writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
                else:
                    far_writer.write(head)
                await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))


async def _copy(reader, writer):
    while data := await reader.read(65_536):
        writer.write(data)
    writer.close()
