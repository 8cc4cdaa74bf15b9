"""Batches cross to and from Postgres as JSON, which both sides read in C."""

import msgspec

_encode = msgspec.json.Encoder().encode


def to_json(value: object) -> str:
    return _encode(value).decode()
