"""Brings a database's schema up to date, while the API goes on accepting mail."""

import time
from collections.abc import Iterator
from pathlib import Path

from alembic.script import ScriptDirectory
from sqlalchemy import Connection

from outboxd.store.db import MIGRATION, Database, migration, schema, transaction
from outboxd_migrations.steps import Step, plan

RETRY_SECONDS = 0.2


def migrate(database_url: str, revision: str = schema.REVISION) -> None:
    """Upgrade to `revision`, unless the schema is there or ahead.

    It is safe beside other migrators, and carries on from where an interrupted one stopped.
    """
    with Database(database_url) as database:
        while not database.run(_migrate_alone, database, revision):
            time.sleep(RETRY_SECONDS)


@transaction(MIGRATION)
def _migrate_alone(connection: Connection, database: Database, revision: str) -> bool:
    """Return False if another migrator is at work. This transaction only holds the lock that keeps others out."""
    if not migration.try_lock(connection):
        return False
    reached = database.run(migration.prepare)
    for version, step in _steps(revision):
        if version > reached:
            if step.concurrently:
                database.run(migration.run_outside_transaction, step.concurrently)
            database.run(migration.advance, reached, version, step.in_transaction)
            reached = version
    return True


def _steps(revision: str) -> Iterator[tuple[str, Step]]:
    """Yield each step with the version that it reaches. "0004+007" is 0004 and seven statements of the next."""
    for script in reversed(list(ScriptDirectory(Path(__file__).parent).walk_revisions(head=revision))):
        *steps, last = plan(script.module.upgrade)
        for step in steps:
            yield f"{script.down_revision or '0000'}+{step.done:03}", step
        yield script.revision, last
