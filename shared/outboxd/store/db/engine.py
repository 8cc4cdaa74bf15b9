"""Runs a function in one transaction, from plain or async code."""

from collections.abc import Callable
from typing import Any, Self, TypeVar, TypeVarTuple

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.string import TextLoader
from sqlalchemy import Connection, create_engine, event, exc
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.util import greenlet_spawn

from outboxd.errors import BadSettings, DatabaseUnavailable
from outboxd.store.db import deadlines, failures
from outboxd.store.db.deadlines import Deadline
from outboxd.store.db.modes import INDEX_ONLY, SESSION_SETTINGS, Mode
from outboxd.store.db.sql import UTF8_BYTES

Returned = TypeVar("Returned")
Arguments = TypeVarTuple("Arguments")

POOL_SIZE = 8

CONNECTION_DEFAULTS = {
    "application_name": "outboxd",
    "connect_timeout": 5,
    "target_session_attrs": "read-write",
    "keepalives_idle": 30,
    "tcp_user_timeout": 10_000,
}


class Database:
    def __init__(self, url: str, *, prepared_statements: bool | None = None) -> None:
        self._engine = create_engine(
            "postgresql+psycopg://", **_engine_options(url, prepared_statements, POOL_SIZE, psycopg.RawCursor)
        )
        event.listen(self._engine, "connect", _register_loaders)

    def run(self, work: Callable[[Connection, *Arguments], Returned], *arguments: *Arguments) -> Returned:
        """Call `work` in one transaction, and commit. After DatabaseUnavailable, the commit may have happened."""
        with failures.translated(), self._engine.connect() as connection:
            return _transact(connection, work, arguments, deadlines.never, deadlines.in_thread)

    def close(self) -> None:
        self._engine.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncDatabase:
    def __init__(self, url: str, *, prepared_statements: bool | None = None, size: int = POOL_SIZE) -> None:
        self._engine = create_async_engine(
            "postgresql+psycopg://", **_engine_options(url, prepared_statements, size, psycopg.AsyncRawCursor)
        )
        event.listen(self._engine.sync_engine, "connect", _register_loaders)

    async def run(self, work: Callable[[Connection, *Arguments], Returned], *arguments: *Arguments) -> Returned:
        """Like `Database.run`, with a deadline on the whole transaction that holds even if the server goes silent."""
        # AsyncConnection would switch greenlets to connect, again to run, and again to close.
        return await greenlet_spawn(self._run, work, arguments)

    async def close(self) -> None:
        await self._engine.dispose()

    def _run(self, work: Callable[..., Returned], arguments: tuple[Any, ...]) -> Returned:
        with failures.translated(), self._engine.sync_engine.connect() as connection:
            return _transact(connection, work, arguments, deadlines.in_event_loop, deadlines.never)


def _engine_options(url: str, prepared_statements: bool | None, size: int, cursor: type) -> dict[str, Any]:
    try:
        named = conninfo_to_dict(url)
    except psycopg.Error:
        raise BadSettings("Bad settings. database_url: not a URL that libpq can read") from None
    # psycopg's own BEGIN cannot carry our settings, so it is told to send none.
    driver = {"autocommit": True, "client_encoding": "utf8", "prepare_threshold": 1 if prepared_statements else None}
    return {
        # A raw cursor takes $1 as Postgres does. Otherwise psycopg would parse our long statements on every call.
        "connect_args": CONNECTION_DEFAULTS | named | driver | {"cursor_factory": cursor},
        "paramstyle": "numeric_dollar",
        "execution_options": {"may_use_session": prepared_statements is not False},
        "pool_size": size,
        "max_overflow": 0,
        "pool_timeout": 5,
        "pool_use_lifo": True,
        "hide_parameters": True,
        "use_native_hstore": False,
    }


class _BytesLoader(Loader):
    def load(self, data: Buffer) -> bytes:
        return bytes(data)


def _register_loaders(_: object, record: Any) -> None:
    record.driver_connection.adapters.register_loader("uuid", TextLoader)
    record.driver_connection.adapters.register_loader(UTF8_BYTES, _BytesLoader)


def _transact(
    connection: Connection,
    work: Callable[..., Returned],
    arguments: tuple[Any, ...],
    deadline: Deadline,
    commit_deadline: Deadline,
) -> Returned:
    mode: Mode = getattr(work, "mode", INDEX_ONLY)
    # The connection may have died in the pool, or be too slow. Nothing has happened yet, so try once with a new one.
    if not (_try_to_begin(connection, mode, deadline) or _try_to_begin(connection, mode, deadline, last_try=True)):
        raise DatabaseUnavailable("the server did not answer in time")
    try:
        with failures.require_replication(connection), deadline(connection, mode):
            returned = work(connection, *arguments)
            with commit_deadline(connection, mode):
                connection.commit()
    except exc.DBAPIError as error:
        if isinstance(error.orig, psycopg.errors.ReadOnlySqlTransaction):
            connection.invalidate()  # The primary has moved; a new connection will look for it.
        raise
    return returned


def _try_to_begin(connection: Connection, mode: Mode, deadline: Deadline, last_try: bool = False) -> bool:
    connection.info["mode"] = mode
    if mode.one_statement and connection.info.get("own_session"):
        return True  # There is nothing to send.
    try:
        with deadline(connection, mode):
            _begin(connection, mode)
    except exc.DBAPIError as error:
        if last_try or not error.connection_invalidated:
            raise
    if lost := connection.invalidated:
        connection.rollback()
    return not lost


def _begin(connection: Connection, mode: Mode) -> None:
    if (own_session := connection.info.get("own_session")) is None:
        failures.require_suitable(connection)
        own_session = connection.info["own_session"] = _init_session(connection)
    if begin := mode.begin_in_own_session if own_session else mode.begin_in_any_session:
        connection.exec_driver_sql(begin)


def _init_session(connection: Connection) -> bool:
    """Apply our settings to the session, and return True, unless the connection goes through a pooler.

    A pooler gives itself away by reporting a process ID that is not the server's.
    """
    if not connection.get_execution_options()["may_use_session"]:
        return False
    driver: Any = connection.connection.driver_connection
    if connection.exec_driver_sql("SELECT pg_backend_pid()").scalar() != driver.info.backend_pid:
        return False
    connection.exec_driver_sql(SESSION_SETTINGS)
    driver.prepare_threshold = 1
    return True
