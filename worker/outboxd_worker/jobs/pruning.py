"""The job that applies retention, and merges the counts behind `outboxd stats`."""

from prometheus_client import Counter
from sqlalchemy import Connection

from outboxd.auth.event_signatures import MAX_AGE_SECONDS
from outboxd.config.settings import Settings
from outboxd.runtime.logs import log
from outboxd.services.retention import Sweep
from outboxd.store import counts, event_signatures
from outboxd.store.db import AsyncDatabase
from outboxd.store.jobs import JobResult
from outboxd_worker.jobs.lease import JobLease

BATCH_ROWS = 5000
# A signature is valid for that long on either side of its timestamp.
SIGNATURE_SECONDS = 2 * MAX_AGE_SECONDS

_PRUNED = Counter("outboxd_pruned", "What retention has removed.", ["what"])


async def run(database: AsyncDatabase, settings: Settings, lease: JobLease) -> JobResult:
    while lease.may_continue() and await database.run(_tidy):
        pass
    sweep = Sweep(settings)
    while not sweep.done and lease.may_continue():
        await database.run(sweep.next_batch)
    for what, count in sweep.removed.items():
        _PRUNED.labels(what).inc(count)
    if any(sweep.removed.values()):
        log.info("pruned", **sweep.removed)
    return JobResult(settings.prune_every_seconds if sweep.done else 0)


def _tidy(connection: Connection) -> bool:
    """Merge a batch of counts and forget a batch of old signatures. Return whether more is left."""
    done = counts.merge(connection, BATCH_ROWS), event_signatures.forget(connection, SIGNATURE_SECONDS, BATCH_ROWS)
    return BATCH_ROWS in done
