"""Waiting on a condition instead of sleeping."""

import asyncio
import inspect
import time

POLL_SECONDS = 0.02
TIMEOUT_SECONDS = 60  # Only a failing test waits this long, so it can suit a slow, busy machine.


def wait_until(condition, timeout=TIMEOUT_SECONDS):
    """Calls `condition` until it gives a truthy value, and returns that."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise _timed_out(condition, value, timeout)
        time.sleep(POLL_SECONDS)
    return value


async def eventually(condition, timeout=TIMEOUT_SECONDS):
    """`wait_until` for async tests. The condition may be plain or return an awaitable."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        if time.monotonic() > deadline:
            raise _timed_out(condition, value, timeout)
        await asyncio.sleep(POLL_SECONDS)


def _timed_out(condition, value, timeout):
    name = getattr(condition, "__qualname__", repr(condition))
    return AssertionError(f"Waited {timeout} s for {name}, which still gives {value!r}.")
