"""The job that applies retention."""

from prometheus_client import Counter

from outboxd.config.settings import Settings
from outboxd.runtime.logs import log
from outboxd.services.retention import Sweep
from outboxd.store.db import AsyncDatabase
from outboxd.store.jobs import JobResult
from outboxd_worker.jobs.lease import JobLease

_PRUNED = Counter("outboxd_pruned", "What retention has removed.", ["what"])


async def run(database: AsyncDatabase, settings: Settings, lease: JobLease) -> JobResult:
    sweep = Sweep(settings)
    while not sweep.done and lease.may_continue():
        await database.run(sweep.next_batch)
    for what, count in sweep.removed.items():
        _PRUNED.labels(what).inc(count)
    if any(sweep.removed.values()):
        log.info("pruned", **sweep.removed)
    return JobResult(settings.prune_every_seconds if sweep.done else 0)
