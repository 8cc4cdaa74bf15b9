"""Runs an application under uvicorn, in one process or several."""

import asyncio
import contextlib
import http.client
import logging
import multiprocessing
import os
import pkgutil
import signal
import socket
import sys
import tempfile
from collections.abc import AsyncIterator, Coroutine
from functools import partial
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from outboxd.config.settings import Settings
from outboxd.errors import OutboxdError
from outboxd.runtime.gc import tune_gc
from outboxd.runtime.logs import describe_error, log
from outboxd.runtime.monitoring import serve_monitoring
from outboxd_api.http.connections import Connection
from outboxd_api.http.exchange import Exchange
from outboxd_api.http.path_prefix import parse_prefix

# Longer than a load balancer's usual 60 s, so that it is never we who close a connection it is about to use.
KEEP_ALIVE_SECONDS = 75


def serve(
    factory: str,
    settings: Settings,
    host: str,
    port: int,
    metrics_port: int | None,
    processes: int = 1,
    root_path: str = "",
) -> None:
    """Serve an application until a signal stops it. `factory` is an import path, so each process builds its own."""
    if (prefix := parse_prefix(root_path)) is None:
        raise OutboxdError("--root-path must be a path of letters, digits and . _ ~ -, such as /mail.")
    with listen(host, port) as listener, contextlib.ExitStack() as stack:
        if processes > 1:
            counters = stack.enter_context(tempfile.TemporaryDirectory(prefix="outboxd-metrics-"))
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = counters
        address = listener.getsockname()[:2]
        if metrics_port is not None:
            serve_monitoring(host, metrics_port, {"/healthz": lambda: _ask_own_health(*address)})
        config = uvicorn.Config(
            partial(_build, factory, prefix),
            factory=True,
            workers=processes,
            loop="uvloop",
            http=Connection,
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=int(settings.drain_seconds),
        )
        server = _Supervisor(config, [listener]) if processes > 1 else _SingleProcess(config, listener)
        log.info("listening", host=host, port=address[1], processes=processes)
        server.run()


def _build(factory: str, prefix: str) -> ASGIApp:
    # Java offers an upgrade to HTTP/2 with every request, and uvicorn would warn of each.
    logging.getLogger("uvicorn.error").setLevel(logging.ERROR)
    try:
        create_app = pkgutil.resolve_name(factory)
    except ImportError as error:
        log.error("process.cannot_start", **describe_error(error))
        sys.exit(STARTUP_FAILURE)
    return Exchange(create_app(), prefix)


class _SingleProcess:
    def __init__(self, config: uvicorn.Config, listener: socket.socket) -> None:
        self._server, self._listener = uvicorn.Server(config), listener
        # For a signal that comes before uvicorn listens for one, and for the one that it raises again after its drain.
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(signal_number, self._server.handle_exit)

    def run(self) -> None:
        self._server.run([self._listener])


class _Supervisor(Multiprocess):
    """uvicorn's supervisor, changed to log a process that dies and to fail if none can start."""

    def keep_subprocess_alive(self) -> None:
        watched = list(self.processes)
        super().keep_subprocess_alive()
        for process in watched:
            if process.exitcode is not None:
                log.error("process.died", pid=process.pid, status=process.exitcode)

    def terminate_all(self) -> None:
        super().terminate_all()
        for listener in self.sockets:
            listener.close()  # Or the kernel would go on queueing connections that nobody will accept.

    def join_all(self) -> None:
        super().join_all()
        if any(process.exitcode == STARTUP_FAILURE for process in self.processes):
            raise OutboxdError("A server process could not start. The log above gives the cause.")


@contextlib.asynccontextmanager
async def in_background(*loops: Coroutine[Any, Any, object]) -> AsyncIterator[None]:
    """Run loops for as long as the application does. If one crashes, exit the process."""
    tasks = [asyncio.create_task(loop) for loop in loops]
    for task in tasks:
        task.add_done_callback(_exit_if_failed)
    _drain_when_orphaned()
    tune_gc()
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


def _drain_when_orphaned() -> None:
    """Stop this process if its supervisor is killed, so that the port is free for a new one."""
    if parent := multiprocessing.parent_process():
        loop = asyncio.get_running_loop()

        def drain() -> None:
            loop.remove_reader(parent.sentinel)
            signal.raise_signal(signal.SIGTERM)

        loop.add_reader(parent.sentinel, drain)


def _exit_if_failed(task: asyncio.Task[object]) -> None:
    if not task.cancelled() and (error := task.exception()):
        log.error("loop.died", **describe_error(error))
        os._exit(1)


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise OutboxdError(f"Cannot listen on {host}:{port}: {os.strerror(error.errno or 0)}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _ask_own_health(host: str, port: int) -> str | None:
    connection = http.client.HTTPConnection(host, port, timeout=5)
    try:
        with contextlib.closing(connection):
            connection.request("GET", "/healthz")
            return None if connection.getresponse().status == 200 else "the application is not healthy"
    except (OSError, http.client.HTTPException):
        return "the application does not answer"
