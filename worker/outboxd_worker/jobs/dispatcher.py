"""Leases the jobs that are due and hands them to Dramatiq, or runs them here if there is no Redis."""

import asyncio
import contextlib
import importlib
import time
from collections.abc import Sequence
from typing import NoReturn

from outboxd.config.settings import Settings
from outboxd.delivery.backoff import Backoff
from outboxd.errors import DatabaseError
from outboxd.runtime.logs import describe_error, log
from outboxd.store import jobs
from outboxd.store.db import AsyncDatabase
from outboxd.store.jobs import JobMessage, JobResult
from outboxd_worker.jobs.actors import THREADS, Actors
from outboxd_worker.jobs.lease import JobLease

POLL_SECONDS = 1
DRAIN_SECONDS = 2
STALLED_SECONDS = 60
AFTER_AN_ERROR = Backoff(base_seconds=1, cap_seconds=60)

# The module whose `run` does each kind of job. Imported at first use: most workers never need an HTTP client.
KINDS = {"webhooks": "outboxd_worker.jobs.webhooks", "prune": "outboxd_worker.jobs.pruning"}


class Dispatcher:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._database = AsyncDatabase(settings.database_url, prepared_statements=settings.prepared_statements)
        self._actors = Actors(settings.redis_url, KINDS, self._perform) if settings.redis_url else None
        self._running: set[asyncio.Task[object]] = set()
        self._slots = asyncio.Semaphore(THREADS)
        self._turned_at = time.monotonic()
        self._unavailable: set[str] = set()

    def stall(self) -> str | None:
        return "the dispatcher has stalled" if time.monotonic() - self._turned_at > STALLED_SECONDS else None

    def fault(self) -> str | None:
        return self.stall() or ("no answer from the database" if "database" in self._unavailable else None)

    async def run(self, stop: asyncio.Event) -> None:
        self._loop, self._stop = asyncio.get_running_loop(), stop
        if self._actors:
            self._actors.start()
        log.info("jobs.started", broker="redis" if self._settings.redis_url else "memory")
        try:
            async with asyncio.TaskGroup() as tasks:
                dispatching = tasks.create_task(self._dispatch_forever())
                await stop.wait()
                dispatching.cancel()
        finally:
            await self._drain()
            await self._database.close()

    async def _dispatch_forever(self) -> NoReturn:
        while True:
            try:
                messages = await self._database.run(jobs.lease_due, self._settings.lease_seconds, THREADS // 2)
            except DatabaseError as error:
                messages = []
                self._lost("database", error)
            else:
                self._reached("database")
            if messages:
                await self._hand_over(messages)
            self._turned_at = time.monotonic()
            await asyncio.sleep(0 if len(messages) >= jobs.MAX_JOBS_PER_STEP else POLL_SECONDS)

    async def _hand_over(self, messages: Sequence[JobMessage]) -> None:
        if not self._actors:
            for message in messages:
                self._track(asyncio.create_task(self._run_job(message)))
            return
        try:
            await asyncio.to_thread(self._actors.send, messages)
        except Exception as error:  # For a reply that it does not expect, redis-py raises more than RedisError.
            self._lost("redis", error)  # Their leases expire, and they are due again.
        else:
            self._reached("redis")

    def _perform(self, message: JobMessage) -> None:
        """Run a job for one of Dramatiq's threads, which stays busy until the job ends."""
        if not self._stop.is_set():
            asyncio.run_coroutine_threadsafe(self._run_job(message), self._loop).result()

    def _track(self, task: asyncio.Task[object] | None) -> None:
        assert task
        self._running.add(task)
        task.add_done_callback(self._running.discard)

    async def _run_job(self, message: JobMessage) -> None:
        self._track(asyncio.current_task())
        async with self._slots:
            await self._run_under_lease(message)

    async def _run_under_lease(self, message: JobMessage) -> None:
        lease_seconds, asked_at = self._settings.lease_seconds, time.monotonic()
        try:
            if job := await self._database.run(jobs.start, message.job_id, message.token, lease_seconds):
                result = await self._work(message, JobLease(self._database, job, lease_seconds, asked_at, self._stop))
                await self._database.run(jobs.finish, job, result)
        except Exception as error:
            log.warning("job.lease_failed", job_id=message.job_id, kind=message.kind, **describe_error(error))

    async def _work(self, message: JobMessage, lease: JobLease) -> JobResult:
        renewing = asyncio.create_task(lease.renew_until_lost())
        try:
            result: JobResult = await importlib.import_module(KINDS[message.kind]).run(
                self._database, self._settings, lease
            )
        except asyncio.CancelledError:  # By the drain. The lease goes back, so that another process need not wait.
            return JobResult()
        except Exception as error:
            log.error("job.failed", job_id=message.job_id, kind=message.kind, **describe_error(error))
            return JobResult(AFTER_AN_ERROR.half_jitter(lease.job.failures + 1), failed=True)
        finally:
            renewing.cancel()
        return result

    async def _drain(self) -> None:
        """Give running jobs a moment to finish, then cancel them. At worst an endpoint gets a webhook twice."""
        with contextlib.suppress(Exception):
            if self._actors:
                await asyncio.to_thread(self._actors.stop)
        for _ in ("to finish", "to record what was done"):
            if self._running:
                await asyncio.wait(self._running, timeout=DRAIN_SECONDS)
            for task in self._running:
                task.cancel()

    def _lost(self, service: str, error: Exception) -> None:
        if service not in self._unavailable:
            log.warning("jobs.delayed", waiting_for=service, error=type(error).__name__)
        self._unavailable.add(service)

    def _reached(self, service: str) -> None:
        if service in self._unavailable:
            log.info("jobs.resumed", waited_for=service)
        self._unavailable.discard(service)
