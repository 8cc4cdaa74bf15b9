"""Batches cross to and from Postgres as JSON, which both sides read in C."""

from collections.abc import Iterable

import msgspec

_encode = msgspec.json.Encoder().encode


def to_json(value: object) -> str:
    return _encode(value).decode()


def to_array(uuids: Iterable[str]) -> str:
    """For a hot statement. psycopg would check each item for characters that no UUID has."""
    return f"{{{','.join(uuids)}}}"


def lateral_join(alias: str, table: str, condition: str) -> str:
    """A left join that is always one index probe a row.

    Given a plain join to a table that had one row when it was last analysed, Postgres may plan to read all of it for
    each row, and a prepared statement keeps that plan while the table grows.
    """
    return f"LEFT JOIN LATERAL (SELECT * FROM {table} WHERE {condition} LIMIT 1) {alias} ON true"
