"""A process ends only once its wake-up loop has."""

import asyncio

import pytest

from outboxd.runtime.wakeups import Wakeups


@pytest.mark.parametrize("side", ["publish", "listen"])
async def test_the_loop_ends_at_whatever_moment_it_is_cancelled(redis_url, side):
    for turns in range(40):
        wakeups = Wakeups(redis_url)
        wakeups.announce()
        loop = asyncio.create_task(wakeups.publish_forever() if side == "publish" else wakeups.listen_forever(list))
        for _ in range(turns):
            await asyncio.sleep(0)

        loop.cancel()

        await asyncio.wait([loop], timeout=10)
        assert loop.cancelled(), f"A cancel after {turns} turns was lost."
