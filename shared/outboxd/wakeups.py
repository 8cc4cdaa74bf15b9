"""Tells workers through Redis that work is due. A lost wake-up costs only time, because workers also poll."""

import asyncio
from collections.abc import Callable
from typing import NoReturn

from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from outboxd.logs import log

CHANNEL = "outboxd:due"
LEAST_GAP_SECONDS = 0.01
RECONNECT_SECONDS = 1
PING_SECONDS = 15


class Wakeups:
    def __init__(self, redis_url: str | None) -> None:
        self._url = redis_url
        self._pending = asyncio.Event()
        self._reachable = True

    def announce(self) -> None:
        """Call after the commit. Calls that come close together become one wake-up."""
        self._pending.set()

    async def publish_forever(self) -> NoReturn:
        async with await self._client() as redis:
            while True:
                _heed_cancel()
                await self._pending.wait()
                self._pending.clear()
                try:
                    await redis.publish(CHANNEL, "")
                except (RedisError, OSError) as error:
                    await self._lost(error)
                else:
                    self._reached()
                    await asyncio.sleep(LEAST_GAP_SECONDS)

    async def listen_forever(self, wake: Callable[[], None]) -> NoReturn:
        async with await self._client() as redis:
            while True:
                try:
                    async with redis.pubsub() as subscription:
                        await subscription.subscribe(CHANNEL)
                        # A ping is answered with a message, so two silences in a row mean a dead link.
                        silences = 0
                        while silences < 2:
                            _heed_cancel()
                            if message := await subscription.get_message(timeout=PING_SECONDS):
                                silences = 0
                                self._reached()
                                if message["type"] != "pong":
                                    wake()
                            else:
                                silences += 1
                                await subscription.ping()
                except (RedisError, OSError) as error:
                    await self._lost(error)

    async def _client(self) -> Redis:
        if self._url is None:
            await asyncio.Event().wait()
        client: Redis = Redis.from_url(
            str(self._url), socket_timeout=2, socket_connect_timeout=2, retry=Retry(NoBackoff(), 1)
        )
        return client

    def _reached(self) -> None:
        if not self._reachable:
            log.info("redis.back")
        self._reachable = True

    async def _lost(self, error: Exception) -> None:
        _heed_cancel()
        if self._reachable:
            log.warning("redis.away", error=type(error).__name__)
        self._reachable = False
        await asyncio.sleep(RECONNECT_SECONDS)


def _heed_cancel() -> None:
    """redis-py writes under `asyncio.wait_for`, which on Python 3.11 can swallow a cancel. A drain would never end."""
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError
