"""Divides a revision into steps, so that none of them blocks posts for more than a moment.

A lock is held until its transaction commits. So each step alters one table, or changes rows, or builds one index
concurrently. No step reads a table while it keeps writers out, and none can deadlock with them over two tables.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import groupby

from outboxd_migrations.statements import statements_of

_ALTER_TABLE = re.compile(r"ALTER TABLE (\w+)")
_CHANGES_ROWS = re.compile(r"(INSERT|UPDATE|DELETE|WITH)\b|ALTER TABLE \w+\s+VALIDATE\b")
_CREATE_TABLE = re.compile(r"CREATE TABLE (\w+)")
_CREATE_INDEX = re.compile(r"CREATE (?P<kind>(?:UNIQUE )?INDEX) (?P<name>\w+)\s+ON (?P<on>(?P<table>\w+).*)", re.DOTALL)


@dataclass(frozen=True)
class Step:
    done: int  # How many of the revision's statements are done after this step.
    statements: list[str]
    table: str | None = None  # The one that it alters.
    changes_rows: bool = False
    concurrently: list[str] = field(default_factory=list)  # These run first, in no transaction, and may be repeated.


def plan(upgrade: Callable[[], None]) -> list[Step]:
    statements = statements_of(upgrade)
    new_tables = {found[1] for found in map(_CREATE_TABLE.match, statements) if found}
    created = filter(None, map(_CREATE_INDEX.match, statements))
    indexes = {index.string: index for index in created if index["table"] not in new_tables}
    rebuilt = {index["name"] for index in indexes.values()}

    def subject(statement: str) -> str | None:
        """Neighbours with the same subject share a step. A slow statement is its own subject."""
        return statement if statement in indexes or _CHANGES_ROWS.match(statement) else _altered_table(statement)

    steps, done = [], 0
    for _, neighbours in groupby(statements, subject):
        first, *_ = group = list(neighbours)
        done += len(group)
        if first in indexes:
            steps.append(_build_index(done, indexes[first]))
        elif _CHANGES_ROWS.match(first):
            steps.append(Step(done, group, changes_rows=True))
        else:
            steps.append(Step(done, [part for one in group for part in _needed(one, rebuilt)], _altered_table(first)))
    return steps


def _altered_table(statement: str) -> str | None:
    return found[1] if (found := _ALTER_TABLE.match(statement)) else None


def _build_index(done: int, index: re.Match[str]) -> Step:
    """Build under another name, and then swap. An interrupted build leaves an invalid index, which the next drops."""
    name, draft = index["name"], f"{index['name']}_draft"
    build = [
        f"DROP INDEX CONCURRENTLY IF EXISTS outboxd.{draft}",
        f"CREATE {index['kind']} CONCURRENTLY {draft} ON outboxd.{index['on']}",
    ]
    swap = [f"DROP INDEX IF EXISTS {name}", f"ALTER INDEX {draft} RENAME TO {name}"]
    return Step(done, swap, index["table"], concurrently=build)


def _needed(statement: str, rebuilt: set[str]) -> list[str]:
    """Leave out a LOCK, which only orders the locks of several tables, and the drop of an index that is rebuilt."""
    if drop := re.fullmatch(r"DROP INDEX (\w+(?:,\s*\w+)*)", statement):
        return [f"DROP INDEX {name}" for name in re.findall(r"\w+", drop[1]) if name not in rebuilt]
    return [] if statement.startswith("LOCK ") else [statement]
