"""Helpers for writing statements and reading their rows."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any, TypeVar

import msgspec
from sqlalchemy import Connection, Result, text

Record = TypeVar("Record")

# Text that is cast to this type is read as bytes. No column has the type, and the cast costs Postgres nothing.
UTF8_BYTES = "bpchar"

_encode = msgspec.json.Encoder().encode
_NOW = text("SELECT now()")


def rows_as(kind: Callable[..., Record], result: Result[Any]) -> list[Record]:
    """Build a record from each row, matching columns to fields by name."""
    return [kind(**row) for row in result.mappings()]


def row_as(kind: Callable[..., Record], result: Result[Any]) -> Record | None:
    return next(iter(rows_as(kind, result)), None)


def to_json(value: object) -> str:
    """Encode a parameter as JSON. Batches travel this way, because both sides handle JSON in C."""
    return _encode(value).decode()


def to_array(uuids: Iterable[str]) -> str:
    """Encode UUIDs as an array parameter. It is faster than psycopg, which checks each item for special characters."""
    return f"{{{','.join(uuids)}}}"


def to_bytes_array(values: Iterable[bytes]) -> str:
    """Like `to_array`, for bytea."""
    return to_array([f"\\\\x{value.hex()}" for value in values])


def literals(names: Iterable[str]) -> str:
    """Write our own constants as a list of SQL strings. Never pass it a user's text."""
    return ", ".join(f"'{name}'" for name in sorted(names))


def lateral_join(alias: str, table: str, condition: str) -> str:
    """Return a left join that is always one index lookup for each row.

    Given a plain join to a table that had one row when it was last analysed, Postgres may plan to read all of it for
    each row, and a prepared statement keeps that plan while the table grows.
    """
    return f"LEFT JOIN LATERAL (SELECT * FROM {table} WHERE {condition} LIMIT 1) {alias} ON true"


def db_now(connection: Connection) -> datetime:
    """Return the database's time. Decisions use no other clock, so a skewed machine changes nothing."""
    moment: datetime = connection.execute(_NOW).scalar_one()
    return moment
