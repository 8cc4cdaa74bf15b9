"""Makes a loopback server seem far away: python delay.py PORT SERVER_PORT ROUND_TRIP_MS"""

import asyncio
import contextlib
import sys
from collections import deque

import uvloop

HOST = "127.0.0.1"


async def forward(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, seconds: float) -> None:
    loop, waiting = asyncio.get_running_loop(), deque[bytes]()

    def pass_on() -> None:
        if (data := waiting.popleft()) and not writer.is_closing():
            writer.write(data)
        else:
            writer.close()

    with contextlib.suppress(OSError):
        while data := await reader.read(2**20):
            waiting.append(data)
            loop.call_later(seconds, pass_on)
    waiting.append(b"")
    loop.call_later(seconds, pass_on)


async def serve(port: int, server_port: int, round_trip_ms: int) -> None:
    async def link(from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        from_server, to_server = await asyncio.open_connection(HOST, server_port, limit=2**20)
        await asyncio.gather(forward(from_client, to_server, each_way), forward(from_server, to_client, each_way))

    each_way = round_trip_ms / 2000
    await (await asyncio.start_server(link, HOST, port, limit=2**20)).serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(*map(int, sys.argv[1:])))
