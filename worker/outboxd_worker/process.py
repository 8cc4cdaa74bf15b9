"""The worker and the jobs as processes: signals, the monitoring port and the exit code."""

import asyncio
import contextlib
import signal
import sys
from collections.abc import Awaitable, Callable

import uvloop
from prometheus_client import Gauge

from outboxd.config.settings import Settings
from outboxd.errors import BadSettings, OutboxdError
from outboxd.runtime.gc import tune_gc
from outboxd.runtime.logs import describe_error, log
from outboxd.runtime.monitoring import serve_monitoring
from outboxd.store.db import AsyncDatabase
from outboxd_worker.jobs.background_thread import run_in_background_thread
from outboxd_worker.jobs.dispatcher import Dispatcher
from outboxd_worker.worker import Worker

_LEASED = Gauge("outboxd_worker_leased", "Messages that this worker holds.")


def run_worker(settings: Settings, host: str, metrics_port: int | None, jobs: bool = True) -> None:
    if not settings.providers:
        raise BadSettings(
            "Bad settings. providers: a worker needs one. Add [providers.main] to outboxd.toml, "
            "or set OUTBOXD_PROVIDERS__MAIN__KIND and its other settings"
        )
    _run_until_signalled(lambda stop: _work(settings, host, metrics_port, jobs, stop))


def run_jobs(settings: Settings, host: str, metrics_port: int | None) -> None:
    dispatcher = Dispatcher(settings)
    if metrics_port is not None:
        serve_monitoring(host, metrics_port, {"/healthz": dispatcher.fault, "/livez": dispatcher.stall})
    _run_until_signalled(dispatcher.run)


def _run_until_signalled(run: Callable[[asyncio.Event], Awaitable[None]]) -> None:
    async def main() -> None:
        stop = asyncio.Event()
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(signal_number, stop.set)
        await run(stop)

    try:
        uvloop.run(main())
    except OutboxdError:
        raise
    except Exception as error:
        log.error("loop.died", **describe_error(error))
        sys.exit(1)


async def _work(settings: Settings, host: str, metrics_port: int | None, jobs: bool, stop: asyncio.Event) -> None:
    database = AsyncDatabase(settings.database_url, prepared_statements=settings.prepared_statements)
    try:
        worker = Worker(settings, database)
        _LEASED.set_function(lambda: len(worker.leases))
        if metrics_port is not None:
            serve_monitoring(
                host, metrics_port, {"/healthz": worker.maintenance.fault, "/livez": worker.maintenance.stall}
            )
        tune_gc()
        async with run_in_background_thread(settings, stop) if jobs else contextlib.nullcontext():
            await worker.run(stop)
    finally:
        await database.close()
