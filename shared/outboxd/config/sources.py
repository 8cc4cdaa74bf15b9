"""The settings of a source: a table in an application's database, whose rows become messages."""

import re

DEFAULT_TABLE = "outboxd_outbox"

_IDENTIFIER = r"[A-Za-z_][A-Za-z0-9_]{0,62}"


def parse_table(given: str) -> str:
    """Return a table's name, with or without its schema. It is safe to put in SQL between double quotes."""
    if not re.fullmatch(rf"({_IDENTIFIER}\.)?{_IDENTIFIER}", given.strip()):
        raise ValueError("must be TABLE or SCHEMA.TABLE, each of at most 63 letters, digits and underscores")
    return given.strip()
