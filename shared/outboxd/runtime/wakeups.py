"""Tells workers through Redis that work is due.

A lost wake-up costs only time, because workers also poll. So no error may end these loops, whatever its type:
for a reply that it does not expect, redis-py raises more than RedisError.
"""

import asyncio
from collections.abc import Callable
from typing import NoReturn

from redis.asyncio import Redis
from redis.asyncio.client import PubSub
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from outboxd.runtime.logs import log

CHANNEL = "outboxd:due"
MIN_GAP_SECONDS = 0.01
RECONNECT_SECONDS = 1
TIMEOUT_SECONDS = 2
PING_SECONDS = 15


class Wakeups:
    def __init__(self, redis_url: str | None) -> None:
        self._url = redis_url
        self._pending = asyncio.Event()
        self._reachable = True

    def announce(self) -> None:
        """Wake the workers. Call it after the commit. Calls that come close together become one wake-up."""
        self._pending.set()

    async def publish_forever(self) -> NoReturn:
        async with await self._client() as redis:
            while True:
                await self._pending.wait()
                self._pending.clear()
                try:
                    async with asyncio.timeout(TIMEOUT_SECONDS):
                        await redis.publish(CHANNEL, "")
                except Exception as error:
                    await self._lost(error)
                else:
                    self._reached()
                    await asyncio.sleep(MIN_GAP_SECONDS)

    async def listen_forever(self, wake: Callable[[], None]) -> NoReturn:
        async with await self._client() as redis:
            while True:
                try:
                    async with redis.pubsub() as subscription:
                        await self._listen(subscription, wake)
                except Exception as error:
                    await self._lost(error)

    async def _listen(self, subscription: PubSub, wake: Callable[[], None]) -> NoReturn:
        async with asyncio.timeout(TIMEOUT_SECONDS) as dead_at:
            await subscription.subscribe(CHANNEL)
            while True:
                # A ping is answered with a message, so a long silence means a dead link.
                message = await subscription.get_message(timeout=PING_SECONDS)
                if message is None:
                    await subscription.ping()
                    continue
                if message["type"] != "pong":
                    wake()
                self._reached()
                dead_at.reschedule(asyncio.get_running_loop().time() + PING_SECONDS + TIMEOUT_SECONDS)

    async def _client(self) -> Redis:
        if self._url is None:
            await asyncio.Event().wait()
        # The time limits are ours. redis-py's own start a task for each write, and on Python 3.11 can swallow a cancel.
        client: Redis = Redis.from_url(str(self._url), retry=Retry(NoBackoff(), 1))
        client.connection_pool.connection_kwargs["socket_timeout"] = None  # As an argument, it would lose to the URL.
        return client

    def _reached(self) -> None:
        if not self._reachable:
            log.info("redis.back")
        self._reachable = True

    async def _lost(self, error: Exception) -> None:
        if self._reachable:
            log.warning("redis.away", error=type(error).__name__)
        self._reachable = False
        await asyncio.sleep(RECONNECT_SECONDS)
