"""The settings of a source: a table in an application's database, whose rows become messages."""

import re
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from outboxd.auth.names import parse_name
from outboxd.config.urls import parse_database_url

DEFAULT_TABLE = "outboxd_outbox"

_IDENTIFIER = r"[A-Za-z_][A-Za-z0-9_]{0,62}"


def parse_table(given: str) -> str:
    """Return a table's name, with or without its schema. It is safe to put in SQL between double quotes."""
    if not re.fullmatch(rf"({_IDENTIFIER}\.)?{_IDENTIFIER}", given.strip()):
        raise ValueError("must be TABLE or SCHEMA.TABLE, each of at most 63 letters, digits and underscores")
    return given.strip()


class SourceSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True, coerce_numbers_to_str=True)

    database_url: Annotated[str, AfterValidator(parse_database_url)] = Field(repr=False)
    account: Annotated[str, AfterValidator(parse_name)]
    client: Annotated[str, AfterValidator(parse_name)] | None = None  # None: the source's name.
    table: Annotated[str, AfterValidator(parse_table)] = DEFAULT_TABLE


def check_distinct(sources: dict[str, SourceSettings]) -> dict[str, SourceSettings]:
    """Refuse two sources on one table. A row could go under either account, and twice after a crash."""
    first: dict[tuple[str, str], str] = {}
    for name, source in sources.items():
        if (other := first.setdefault((source.database_url, source.table), name)) != name:
            raise ValueError(f"{other} and {name} read the same table. Give each its own `table`")
    return sources
