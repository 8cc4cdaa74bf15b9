"""Ends a transaction that has run out of time.

The statement is cancelled first, because a commit that waits for a standby ignores both statement_timeout and the
loss of its client, and would stay for ever. The socket is then closed, in case the server is silent.
"""

import asyncio
import contextlib
import os
import socket
import threading
from collections.abc import Callable, Iterator
from typing import Any

import psycopg
from sqlalchemy import Connection

from outboxd.store.db.modes import Mode

CANCEL_SECONDS = 1

Deadline = Callable[[Connection, Mode], contextlib.AbstractContextManager[None]]


def never(connection: Connection, mode: Mode) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext()


@contextlib.contextmanager
def in_event_loop(connection: Connection, mode: Mode) -> Iterator[None]:
    assert mode.deadline_seconds
    driver: Any = connection.connection.driver_connection
    loop = asyncio.get_running_loop()
    interrupting: list[asyncio.Task[None]] = []

    async def interrupt() -> None:
        with contextlib.suppress(psycopg.Error):
            await driver.cancel_safe(timeout=CANCEL_SECONDS)
            await asyncio.sleep(CANCEL_SECONDS)
        cut(driver)

    timer = loop.call_later(mode.deadline_seconds, lambda: interrupting.append(loop.create_task(interrupt())))
    try:
        yield
    finally:
        timer.cancel()
        for task in interrupting:
            task.cancel()
            connection.invalidate()  # Or a late cancel could hit the next transaction.


@contextlib.contextmanager
def in_thread(connection: Connection, mode: Mode) -> Iterator[None]:
    driver: Any = connection.connection.driver_connection
    finished, overdue = threading.Event(), threading.Event()

    def interrupt() -> None:
        if finished.wait(mode.deadline_seconds):
            return
        overdue.set()
        with contextlib.suppress(psycopg.Error):
            driver.cancel_safe(timeout=CANCEL_SECONDS)
        if not finished.wait(CANCEL_SECONDS):
            cut(driver)

    watcher = threading.Thread(target=interrupt, name="deadline", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        finished.set()
        watcher.join()
        if overdue.is_set():
            connection.invalidate()


def cut(driver: Any) -> None:
    with contextlib.suppress(OSError, psycopg.Error), socket.socket(fileno=os.dup(driver.fileno())) as link:
        link.shutdown(socket.SHUT_RDWR)
