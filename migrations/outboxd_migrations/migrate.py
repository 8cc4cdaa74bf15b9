"""Brings a database's schema up to date, while the API goes on accepting mail."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from alembic.script import Script, ScriptDirectory
from sqlalchemy import Connection

from outboxd.errors import DatabaseBusy, OutboxdError
from outboxd.store.db import MIGRATION, Database, migration, schema, transaction
from outboxd_migrations.steps import Step, plan

RETRY_SECONDS = 0.5
GIVE_UP_SECONDS = 60


def migrate(database_url: str, revision: str = schema.REVISION) -> None:
    """Upgrade to `revision`, unless the schema is there or ahead.

    It is safe beside other migrators, and carries on from where an interrupted one stopped.
    """
    with Database(database_url) as database:
        while database.run(schema.current_revision) < revision and not database.run(_migrate_alone, database, revision):
            time.sleep(RETRY_SECONDS)


def revisions(last: str = schema.REVISION) -> list[Script]:
    return list(ScriptDirectory(Path(__file__).parent).walk_revisions(head=last))[::-1]


def steps_to(revision: str) -> Iterator[tuple[str, Step]]:
    """Yield each step with the version that it reaches. "0004+007" is 0004 and seven statements of the next."""
    for script in revisions(revision):
        *steps, last = plan(script.module.upgrade)
        for step in steps:
            yield f"{script.down_revision or '0000'}+{step.done:03}", step
        yield script.revision, last


@transaction(MIGRATION)
def _migrate_alone(connection: Connection, database: Database, revision: str) -> bool:
    """Return False if another migrator is at work. This transaction only holds the lock that keeps others out."""
    if not migration.try_lock(connection):
        return False
    reached = database.run(migration.prepare)
    for version, step in steps_to(revision):
        if version > reached:
            if step.concurrently:
                _retry(partial(database.run, migration.run_outside_transaction, step.concurrently), step)
            _retry(partial(database.run, _commit_step, reached, version, step), step)
            reached = version
    return True


@transaction(MIGRATION)
def _commit_step(connection: Connection, previous: str, version: str, step: Step) -> None:
    """Run the statements and record the version in one transaction, so that they never run twice."""
    migration.advance(connection, previous, version)
    if not step.changes_rows:
        migration.limit_lock_waits(connection, step.table)
    for statement in step.statements:
        migration.execute(connection, statement)


def _retry(work: Callable[[], None], step: Step) -> None:
    """Try again while a table is in use. Between tries, the posts that queued behind us go through."""
    deadline = time.monotonic() + GIVE_UP_SECONDS
    while True:
        try:
            return work()
        except DatabaseBusy as error:
            if time.monotonic() > deadline:
                raise OutboxdError(
                    f"The migration could not change {step.table or 'the schema'}: {error.cause}. If a backup or "
                    "another long transaction is running, let it end. Run `outboxd migrate` again to carry on."
                ) from error
        time.sleep(RETRY_SECONDS)
