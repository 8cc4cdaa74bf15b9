"""Runs an application under uvicorn, in one process or several."""

import asyncio
import contextlib
import gc
import http.client
import os
import signal
import socket
import tempfile
from collections.abc import AsyncIterator, Coroutine
from typing import Any

import uvicorn

from outboxd.errors import OutboxdError
from outboxd.logs import describe_error, log
from outboxd.monitoring import serve_monitoring
from outboxd.settings import Settings

# Longer than a load balancer's usual 60 s, so that it is never we who close a connection it is about to use.
KEEP_ALIVE_SECONDS = 75


def serve(factory: str, settings: Settings, host: str, port: int, metrics_port: int | None, processes: int = 1) -> None:
    """`factory` is an import path, because each process must build its own application."""
    with _listen(host, port) as listener, tempfile.TemporaryDirectory(prefix="outboxd-metrics-") as counters:
        if processes > 1:
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = counters
        if metrics_port is not None:
            serve_monitoring(host, metrics_port, {"/healthz": lambda: _ask_own_health(listener)})
        log.info("listening", host=host, port=listener.getsockname()[1], processes=processes)
        # uvicorn raises the signal again after its drain. A drained stop is a clean exit.
        signal.signal(signal.SIGTERM, lambda *_: None)
        uvicorn.run(
            factory,
            factory=True,
            fd=listener.fileno(),
            workers=processes,
            loop="uvloop",
            http="httptools",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=int(settings.drain_seconds),
        )


@contextlib.asynccontextmanager
async def in_background(*loops: Coroutine[Any, Any, object]) -> AsyncIterator[None]:
    """Runs loops for as long as the application does. If one dies, so does the process."""
    tasks = [asyncio.create_task(loop) for loop in loops]
    for task in tasks:
        task.add_done_callback(_exit_if_failed)
    gc.freeze()  # Start-up's objects live for ever, so the collector need not walk them again.
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


def _exit_if_failed(task: asyncio.Task[object]) -> None:
    if not task.cancelled() and (error := task.exception()):
        log.error("loop.died", **describe_error(error))
        os._exit(1)


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise OutboxdError(f"Cannot listen on {host}:{port}: {os.strerror(error.errno or 0)}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _ask_own_health(listener: socket.socket) -> str | None:
    host, port = listener.getsockname()[:2]
    connection = http.client.HTTPConnection(host, port, timeout=5)
    try:
        with contextlib.closing(connection):
            connection.request("GET", "/healthz")
            return None if connection.getresponse().status == 200 else "the application is not healthy"
    except (OSError, http.client.HTTPException):
        return "the application does not answer"
