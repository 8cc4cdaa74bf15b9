"""The wake-up loops end when they are cancelled, and for no other reason."""

import asyncio

import pytest

from outboxd.runtime import wakeups as module
from outboxd.runtime.wakeups import Wakeups
from tests.support.waiting import eventually


@pytest.mark.parametrize("side", ["publish", "listen"])
async def test_the_loop_ends_at_whatever_moment_it_is_cancelled(redis_url, side):
    for turns in range(40):
        wakeups = Wakeups(f"{redis_url}?socket_timeout=5")
        wakeups.announce()
        loop = asyncio.create_task(wakeups.publish_forever() if side == "publish" else wakeups.listen_forever(list))
        for _ in range(turns):
            await asyncio.sleep(0)

        loop.cancel()

        await asyncio.wait([loop], timeout=10)
        assert loop.cancelled(), f"A cancel after {turns} turns was lost."


@pytest.mark.parametrize("side", ["publish", "listen"])
@pytest.mark.parametrize("reply", [b":many\r\n", b"+OK\r\n", b"HTTP/1.1 400 Bad Request\r\n\r\n", b"-NOAUTH\r\n", b""])
async def test_the_loop_outlives_any_reply(monkeypatch, side, reply):
    monkeypatch.setattr(module, "RECONNECT_SECONDS", 0)
    connections = []

    async def answer(reader, writer):
        connections.append(await reader.read(1000))
        wakeups.announce()
        writer.write(reply)
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        wakeups = Wakeups(f"redis://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        wakeups.announce()
        loop = asyncio.create_task(wakeups.publish_forever() if side == "publish" else wakeups.listen_forever(list))
        await eventually(lambda: len(connections) > 6 or loop.done())
        assert loop.cancel()
        await asyncio.wait([loop])
