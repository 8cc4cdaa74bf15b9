"""Writes a message to the outbox table in the application's own database, inside the caller's transaction."""

import inspect
import re
import uuid
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Protocol, overload

from outboxd_client.keys import Name, key_from_name
from outboxd_client.message import Message, encode

DEFAULT_TABLE = "outboxd_outbox"

_TABLE = re.compile(r"([A-Za-z_]\w*\.)?[A-Za-z_]\w*", re.ASCII)


class Connection(Protocol):
    @property
    def execute(self) -> Callable[..., object]: ...


class AsyncConnection(Protocol):
    @property
    def execute(self) -> Callable[..., Awaitable[object]]: ...


class BlockingConnection(Connection, Protocol):
    """Tells type checkers that a cursor whose `execute` returns Any, as Django's does, is not async."""

    def __enter__(self) -> object: ...


@overload
def enqueue(connection: BlockingConnection, message: Message, *, key: Name | None = None, table: str = ...) -> str: ...


@overload
def enqueue(  # type: ignore[overload-overlap]
    connection: AsyncConnection, message: Message, *, key: Name | None = None, table: str = ...
) -> Coroutine[Any, Any, str]: ...


@overload
def enqueue(connection: Connection, message: Message, *, key: Name | None = None, table: str = ...) -> str: ...


def enqueue(
    connection: Connection, message: Message, *, key: Name | None = None, table: str = DEFAULT_TABLE
) -> str | Coroutine[Any, Any, str]:
    """Insert the message and return its idempotency key. The mail is sent if and only if the transaction commits.

    `connection` is a psycopg connection or cursor, or a SQLAlchemy connection or session. If it is async, await the
    result. `key` is any name, and is random by default.
    """
    name = uuid.uuid4() if key is None else key
    idempotency_key = key_from_name(name)
    # The row keeps the name, which a person can recognise. outboxd makes the same key from it.
    outcome = _insert(connection, table, {"key": str(name), "message": encode(message).decode()})
    return _after(outcome, idempotency_key) if inspect.isawaitable(outcome) else idempotency_key


def _insert(connection: Connection, table: str, row: dict[str, str]) -> object:
    if not _TABLE.fullmatch(table):
        raise ValueError("table must be TABLE or SCHEMA.TABLE, in letters, digits and underscores.")
    insert = 'INSERT INTO "{}" (key, message) VALUES '.format(table.replace(".", '"."'))
    # Go by the classes' package names, because the application may have only one of these libraries.
    packages = {kind.__module__.partition(".")[0] for kind in type(connection).__mro__}
    if hasattr(connection, "execute"):
        if "sqlalchemy" in packages:
            from sqlalchemy import text

            return connection.execute(text(insert + "(:key, :message)"), row)
        if packages & {"psycopg", "psycopg2", "django"}:
            return connection.execute(insert + "(%(key)s, %(message)s)", row)
    raise TypeError(
        "enqueue needs what your transaction runs on: a psycopg connection, a psycopg or Django cursor, or a "
        f"SQLAlchemy connection or session. It got {type(connection).__module__}.{type(connection).__name__}."
    )


async def _after(insert: Awaitable[object], key: str) -> str:
    await insert
    return key
