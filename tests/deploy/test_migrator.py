"""The migrator never blocks posts for long, survives interruptions, and builds the schema that the revisions state."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from outboxd.errors import DatabaseUnavailable, OutboxdError
from outboxd.store.db import schema
from outboxd_migrations import migrate as migrator
from outboxd_migrations.migrate import migrate, revisions, steps_to
from outboxd_migrations.statements import script_of
from tests.support.services import new_database
from tests.support.waiting import wait_until

FIRST_RELEASE = "0003"
# Those that grow with the mail or its senders, and that a post reads or writes.
LARGE_TABLES = {"receipts", "messages", "contents", "outbox", "audit", "message_id_headers", "credentials", "scopes"}
POSTS_USE = LARGE_TABLES | {"accounts", "meters", "streams"}
SCHEMA = """
    SELECT concat_ws(' ', relname, relkind, reloptions, pg_get_indexdef(oid), indisvalid)
    FROM pg_class LEFT JOIN pg_index ON indexrelid = oid WHERE relnamespace = 'outboxd'::regnamespace
    UNION SELECT concat_ws(' ', conrelid::regclass, conname, pg_get_constraintdef(oid))
    FROM pg_constraint WHERE connamespace = 'outboxd'::regnamespace
    UNION SELECT concat_ws(' ', table_name, ordinal_position, column_name, udt_name, is_nullable, column_default)
    FROM information_schema.columns WHERE table_schema = 'outboxd'
    UNION SELECT concat_ws(' ', proname, proacl) FROM pg_proc WHERE pronamespace = 'outboxd'::regnamespace
"""


def connect(url):
    return psycopg.connect(url, autocommit=True, options="-c search_path=outboxd")


def column(connection, statement):
    return {value for (value,) in connection.execute(statement)}


def schema_of(url):
    with connect(url) as connection:
        return {line for line in column(connection, SCHEMA) if "alembic_version" not in line}


@contextlib.contextmanager
def long_transaction(url, statement):
    with connect(url) as connection, connection.transaction():
        connection.execute(statement)
        yield


def test_the_schema_is_that_of_the_revisions_run_as_written(database_url, empty_database_url):
    with connect(empty_database_url) as connection:
        connection.execute("CREATE SCHEMA outboxd")
        for revision in revisions():
            connection.execute(script_of(revision.module.upgrade))
    assert schema_of(database_url) == schema_of(empty_database_url)


def test_no_step_reads_a_table_that_grows_while_it_blocks_posts(empty_database_url):
    migrate(empty_database_url, FIRST_RELEASE)
    blocked = """
        SELECT relation::regclass::text FROM pg_locks
        WHERE pid = pg_backend_pid() AND mode IN ('ShareLock', 'ShareRowExclusiveLock', 'AccessExclusiveLock')
    """
    scans = "SELECT relname, seq_scan + coalesce(idx_scan, 0) FROM pg_stat_xact_user_tables"
    growing = LARGE_TABLES | {"outcomes", "attempts", "webhook_events", "suppressions"}
    with connect(empty_database_url) as connection:
        for step in [step for version, step in steps_to(schema.REVISION) if version > FIRST_RELEASE]:
            for statement in step.concurrently:
                connection.execute(statement)
            with connection.transaction():
                before = dict(connection.execute(scans))
                for statement in step.statements:
                    connection.execute(statement)
                read = {table for table, count in connection.execute(scans) if count > before.get(table, count)}
                assert not (read & growing and column(connection, blocked) & POSTS_USE), step.statements


def test_writes_go_on_while_it_waits_for_a_backup_and_it_resumes_after_giving_up(empty_database_url, monkeypatch):
    url = empty_database_url
    migrate(url, FIRST_RELEASE)
    with connect(url) as api, ThreadPoolExecutor() as threads:
        with long_transaction(url, "SELECT FROM outbox"):
            monkeypatch.setattr(migrator, "GIVE_UP_SECONDS", 0)
            with pytest.raises(OutboxdError, match="could not change outbox"):
                migrate(url)
            monkeypatch.undo()
            migrating = threads.submit(migrate, url)
            wait_until(
                lambda: column(api, "SELECT 1 FROM pg_locks WHERE NOT granted AND relation = 'outbox'::regclass")
            )
            api.execute("SET lock_timeout = '20s'; DELETE FROM outbox")
            assert not migrating.done()
        migrating.result()
        assert column(api, "SELECT version_num FROM alembic_version") == {schema.REVISION}


def test_a_second_migrator_finishes_an_index_that_the_first_left_invalid(database_url, postgres_url):
    invalid = "SELECT indexrelid::regclass::text FROM pg_index WHERE NOT indisvalid"
    with new_database(postgres_url) as url, connect(url) as admin, ThreadPoolExecutor() as threads:
        migrate(url, "0006")
        with long_transaction(url, "INSERT INTO audit (actor, action) VALUES ('test', 'test')"):
            first = threads.submit(migrate, url)
            assert wait_until(lambda: column(admin, invalid)) == {"audit_searchable_draft"}
            second = threads.submit(migrate, url)
            admin.execute("SET lock_timeout = '20s'; INSERT INTO audit (actor, action) VALUES ('test', 'not blocked')")
            admin.execute("""
                SELECT pg_terminate_backend(pid) FROM pg_stat_progress_create_index WHERE datname = current_database()
            """)
            assert isinstance(first.exception(60), DatabaseUnavailable)
        second.result()
        assert schema_of(url) == schema_of(database_url)
