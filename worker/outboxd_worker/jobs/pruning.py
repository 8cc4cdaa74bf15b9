"""The job that applies retention."""

from prometheus_client import Counter

from outboxd.config.settings import Settings
from outboxd.runtime.logs import log
from outboxd.store.db.engine import AsyncDatabase
from outboxd.store.jobs import Rest
from outboxd.store.retention import Sweep
from outboxd_worker.jobs.courtesy import Courtesy
from outboxd_worker.jobs.lease import Tenure

_PRUNED = Counter("outboxd_pruned", "What retention has removed.", ["what"])


async def run(database: AsyncDatabase, settings: Settings, tenure: Tenure) -> Rest:
    sweep, courtesy = Sweep(settings), Courtesy()
    while not sweep.done and tenure.may_go_on():
        await database.run(sweep.next_batch)
        await courtesy.give_way()
    for what, count in sweep.removed.items():
        _PRUNED.labels(what).inc(count)
    if any(sweep.removed.values()):
        log.info("pruned", **sweep.removed)
    return Rest(settings.prune_every_seconds if sweep.done else 0)
