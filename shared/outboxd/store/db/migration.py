"""The migrator's own statements: its lock, and its record of how far it has come."""

from sqlalchemy import Connection, text

from outboxd.errors import WrongState
from outboxd.store.db.modes import MIGRATION, transaction
from outboxd.store.db.schema import current_revision

_VERSION_TABLE = """
    CREATE TABLE alembic_version (version_num varchar(32) CONSTRAINT alembic_version_pkc PRIMARY KEY);
    INSERT INTO alembic_version VALUES ('')
"""
_ADVANCE = text("UPDATE alembic_version SET version_num = :version WHERE version_num = :previous")


def try_lock(connection: Connection) -> bool:
    """Keep other migrators out until this transaction ends.

    It never waits, because a concurrent index build waits for every running statement, and that would be a deadlock.
    """
    return bool(connection.scalar(text("SELECT pg_try_advisory_xact_lock(hashtext('outboxd migrator'), 0)")))


@transaction(MIGRATION)
def prepare(connection: Connection) -> str:
    """Create the schema and its version table if they are missing, and return the version."""
    # IF NOT EXISTS would demand the right to create schemas even when a DBA has made this one.
    if not connection.scalar(text("SELECT count(*) FROM pg_namespace WHERE nspname = 'outboxd'")):
        connection.execute(text("CREATE SCHEMA outboxd"))
    if connection.scalar(text("SELECT to_regclass('outboxd.alembic_version')")) is None:
        execute(connection, _VERSION_TABLE)
    return current_revision(connection)


def advance(connection: Connection, previous: str, version: str) -> None:
    if not connection.execute(_ADVANCE, {"previous": previous, "version": version}).rowcount:
        raise WrongState("Another migrator has changed the schema meanwhile. Run `outboxd migrate` again.")


def limit_lock_waits(connection: Connection, table: str | None) -> None:
    """Make this transaction give up quickly on a busy table, because posts queue behind a statement that waits.

    Autovacuum yields only to a longer wait. So first wait for a lock that keeps it out, and that lets posts through.
    """
    if table:
        execute(connection, f"SET LOCAL lock_timeout = '10s'; LOCK TABLE {table} IN SHARE UPDATE EXCLUSIVE MODE")
    execute(connection, "SET LOCAL lock_timeout = '200ms'")


@transaction(MIGRATION)
def run_outside_transaction(connection: Connection, statements: list[str]) -> None:
    """Run statements such as CREATE INDEX CONCURRENTLY. Through a pooler, the role's own timeouts apply to them."""
    execute(connection, "COMMIT")
    if connection.info["own_session"]:
        execute(connection, "SET statement_timeout = 0; SET lock_timeout = 0")
    for statement in statements:
        execute(connection, statement)


def execute(connection: Connection, statement: str) -> None:
    connection.exec_driver_sql(statement, execution_options={"no_parameters": True})
