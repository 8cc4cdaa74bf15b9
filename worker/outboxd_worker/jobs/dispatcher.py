"""Leases the jobs that are due and hands them to Dramatiq, or runs them here if Redis is absent or fails."""

import asyncio
import contextlib
import importlib
import re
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
PICK_UP_SECONDS = 5
NOT_PICKED_UP = "it took a job, and no process received it"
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
        self._database_down = self._bypassing_redis = False

    def stall(self) -> str | None:
        return "the dispatcher has stalled" if time.monotonic() - self._turned_at > STALLED_SECONDS else None

    def fault(self) -> str | None:
        return self.stall() or ("no answer from the database" if self._database_down else None)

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
                if not self._database_down:
                    log.warning("jobs.delayed", waiting_for="database", error=type(error).__name__)
                messages, self._database_down = [], True
            else:
                if self._database_down:
                    log.info("jobs.resumed", waited_for="database")
                self._database_down = False
            if messages:
                await self._hand_over(messages)
            self._turned_at = time.monotonic()
            await asyncio.sleep(0 if len(messages) >= jobs.MAX_JOBS_PER_STEP else POLL_SECONDS)

    async def _hand_over(self, messages: Sequence[JobMessage]) -> None:
        if not self._actors:
            return self._run_here(messages)
        try:
            await asyncio.to_thread(self._actors.send, messages)
        except Exception as error:  # For a reply that it does not expect, redis-py raises more than RedisError.
            words = re.split(r"[^\w .,:@/()-]", str(error))[0]  # Redis may go on to quote a command, password and all.
            return self._run_here(messages, f"{type(error).__name__}: {words[:200].strip()}")
        # Redis may take a message and never give it out. It is safe to try again here: a job starts only once.
        self._loop.call_later(min(PICK_UP_SECONDS, self._settings.lease_seconds * 0.75), self._take_back, messages)
        return None

    def _take_back(self, messages: Sequence[JobMessage]) -> None:
        if not (self._stop.is_set() or self._slots.locked()):  # If every thread is busy, Redis is not at fault.
            self._run_here(messages, NOT_PICKED_UP)

    def _run_here(self, messages: Sequence[JobMessage], redis_error: str | None = None) -> None:
        for message in messages:
            self._track(asyncio.create_task(self._run_job(message, redis_error)))

    def _perform(self, message: JobMessage) -> None:
        """Run a job for one of Dramatiq's threads, which stays busy until the job ends."""
        if not self._stop.is_set():
            asyncio.run_coroutine_threadsafe(self._run_job(message), self._loop).result()

    def _track(self, task: asyncio.Task[object] | None) -> None:
        assert task
        self._running.add(task)
        task.add_done_callback(self._running.discard)

    async def _run_job(self, message: JobMessage, redis_error: str | None = None) -> None:
        self._track(asyncio.current_task())
        async with self._slots:
            await self._run_under_lease(message, redis_error)

    async def _run_under_lease(self, message: JobMessage, redis_error: str | None) -> None:
        lease_seconds, asked_at = self._settings.lease_seconds, time.monotonic()
        try:
            if job := await self._database.run(jobs.start, message.job_id, message.token, lease_seconds, redis_error):
                self._log_change_of_path(redis_error)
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

    def _log_change_of_path(self, redis_error: str | None) -> None:
        if redis_error and not self._bypassing_redis:
            log.warning("jobs.redis_bypassed", error=redis_error)
        elif self._bypassing_redis and not redis_error:
            log.info("jobs.redis_restored")
        self._bypassing_redis = bool(redis_error)
