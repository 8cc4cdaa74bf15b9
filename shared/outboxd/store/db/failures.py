"""Turns what goes wrong in Postgres into errors that name the cause."""

import contextlib
from collections.abc import Iterator
from typing import Any

import psycopg
from psycopg.errors import Diagnostic, DiskFull, InsufficientPrivilege, ReadOnlySqlTransaction
from sqlalchemy import Connection, exc

from outboxd.errors import CannotCommit, DatabaseBusy, DatabaseUnavailable, UnsuitableDatabase

MIN_POSTGRES = 15

_DISK_FULL = (
    "Its disk is full.",
    "Give Postgres more disk, or free some. Look for a replication slot or a failing archive that keeps old WAL.",
)
_NO_STANDBY = (
    "It is waiting for a synchronous standby.",
    "Bring the standby back. To go on without one, empty synchronous_standby_names and reload Postgres.",
)
_READ_ONLY = (
    "It is read-only: a standby, or default_transaction_read_only is on.",
    "Point database_url at the primary, promote the standby, or turn that setting off.",
)


def require_suitable(connection: Connection) -> None:
    """Refuse a database that outboxd cannot work on. The server told us these facts as we connected."""
    driver: Any = connection.connection.driver_connection
    if (version := driver.info.server_version // 10_000) < MIN_POSTGRES:
        raise UnsuitableDatabase(f"It is Postgres {version}, and outboxd needs {MIN_POSTGRES} or later.")
    if (encoding := driver.info.parameter_status("server_encoding")) != "UTF8":
        raise UnsuitableDatabase(
            f"Its encoding is {encoding}, and outboxd needs UTF8. "
            "Make one with: CREATE DATABASE outboxd ENCODING 'UTF8' LOCALE 'C' TEMPLATE template0"
        )


@contextlib.contextmanager
def require_replication(connection: Connection) -> Iterator[None]:
    """Raise CannotCommit if a commit's wait for the standby is cancelled. Postgres reports success, with a warning."""
    driver: Any = connection.connection.driver_connection
    sources: list[str | None] = []

    def note(warning: Diagnostic) -> None:
        sources.append(warning.source_function)  # Unlike the text, it is the same in every language.

    driver.add_notice_handler(note)
    try:
        yield
    finally:
        driver.remove_notice_handler(note)
    if "SyncRepWaitForLSN" in sources:
        raise CannotCommit(*_NO_STANDBY)


@contextlib.contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except exc.TimeoutError as error:
        raise DatabaseUnavailable("every connection is in use") from error
    except exc.DBAPIError as error:
        cause = error.orig
        # Only the first line: the details that follow can quote a row.
        summary = str(cause).partition("\n")[0]
        lost = error.connection_invalidated or (isinstance(cause, psycopg.OperationalError) and not cause.sqlstate)
        # A failure to connect has no code, only its text.
        if isinstance(cause, DiskFull) or (lost and "No space left on device" in summary):
            raise CannotCommit(*_DISK_FULL) from error
        if isinstance(cause, ReadOnlySqlTransaction) or (lost and "session is read-only" in summary):
            raise CannotCommit(*_READ_ONLY) from error
        if isinstance(cause, InsufficientPrivilege):
            needs = (
                "`migrate` needs to own the schema or to create it, and other commands the rights in deploy/roles.sql"
            )
            raise UnsuitableDatabase(f"{summary}. {needs}.") from error
        if lost:
            raise DatabaseUnavailable(summary) from error
        if isinstance(cause, psycopg.OperationalError):
            raise DatabaseBusy(summary) from error
        raise
