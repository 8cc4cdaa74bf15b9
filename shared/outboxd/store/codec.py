"""Batches cross to and from Postgres as JSON, which both sides read in C."""

from collections.abc import Iterable

import msgspec

_encode = msgspec.json.Encoder().encode


def to_json(value: object) -> str:
    return _encode(value).decode()


def to_array(uuids: Iterable[str]) -> str:
    """For a hot statement. psycopg would check each item for characters that no UUID has."""
    return f"{{{','.join(uuids)}}}"
