"""Runs as people see them. A replay's run ends once its mail is queued, but that mail has yet to be sent."""

from msgspec import structs
from sqlalchemy import Connection

from outboxd.store.bulk import progress, runs
from outboxd.store.bulk.progress import Progress
from outboxd.store.bulk.runs import Run
from outboxd.store.db import SEARCH, transaction


class RunSummary(Run):
    waiting: int  # Messages that it replayed, and that are still to be sent.

    @property
    def stage(self) -> str:
        return "sending" if self.state == "finished" and self.waiting else self.state


class RunReport(RunSummary):
    progress: Progress | None  # Only a replay has one.


@transaction(SEARCH)
def latest(connection: Connection, limit: int) -> list[RunSummary]:
    waiting = progress.waiting_by_run(connection)
    return [RunSummary(**structs.asdict(run), waiting=waiting.get(run.id, 0)) for run in runs.latest(connection, limit)]


@transaction(SEARCH)
def report(connection: Connection, run_id: int) -> RunReport:
    run = runs.get(connection, run_id)
    counts = progress.of_run(connection, run_id) if run.action == "replay" else None
    return RunReport(**structs.asdict(run), waiting=counts.waiting if counts else 0, progress=counts)
