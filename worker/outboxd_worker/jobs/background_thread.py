"""Runs the jobs inside a worker, on a thread with its own event loop and database connections."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from concurrent.futures import Future
from typing import Literal

from outboxd.config.settings import Settings
from outboxd_worker.jobs.dispatcher import Dispatcher


@contextlib.asynccontextmanager
async def run_in_background_thread(settings: Settings, stop: asyncio.Event) -> AsyncIterator[None]:
    """Run the jobs while the block lasts. If they crash, set `stop`, so that the mail drains first."""
    stopping = asyncio.run_coroutine_threadsafe(stop.wait(), asyncio.get_running_loop())
    running = asyncio.create_task(asyncio.to_thread(asyncio.run, _run(settings, stopping)))
    running.add_done_callback(lambda _: stop.set())
    try:
        yield
    finally:
        stop.set()
        await running


async def _run(settings: Settings, stopping: Future[Literal[True]]) -> None:
    stop = asyncio.Event()
    asyncio.wrap_future(stopping).add_done_callback(lambda _: stop.set())
    await Dispatcher(settings).run(stop)
