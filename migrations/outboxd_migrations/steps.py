"""Divides a revision into steps, so that none of them reads a whole table while it blocks posts.

A lock is held until its transaction commits. So statements that only change the schema share a transaction, a
statement that changes rows has its own, and an index on an older table is built concurrently.
"""

import io
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby

from alembic.migration import MigrationContext
from alembic.operations import Operations

_TOKEN = re.compile(r"""(?P<comment>--[^\n]*|/\*.*?\*/)|'[^']*'|"[^"]*"|(?P<tag>\$\w*\$).*?(?P=tag)|.""", re.DOTALL)
_CHANGES_ROWS = re.compile(r"(INSERT|UPDATE|DELETE|WITH)\b|ALTER TABLE \w+\s+VALIDATE\b")
_CREATE_TABLE = re.compile(r"CREATE TABLE (\w+)")
_CREATE_INDEX = re.compile(r"CREATE (?P<kind>(?:UNIQUE )?INDEX) (?P<name>\w+)\s+ON (?P<on>(?P<table>\w+).*)", re.DOTALL)


@dataclass(frozen=True)
class Step:
    # How many of the revision's statements are done after this step.
    done: int
    # These run first, outside any transaction. They are safe to repeat.
    concurrently: list[str]
    in_transaction: list[str]


def plan(upgrade: Callable[[], None]) -> list[Step]:
    statements = _split(_render(upgrade))
    new_tables = {found[1] for found in map(_CREATE_TABLE.match, statements) if found}
    indexes = {
        found.string: found
        for found in map(_CREATE_INDEX.match, statements)
        if found and found["table"] not in new_tables
    }
    rebuilt = {index["name"] for index in indexes.values()}
    # A revision takes its locks in an order that avoids deadlocks. Each change of the schema needs that order.
    locks = [statement for statement in statements if statement.startswith("LOCK ")]

    steps: list[Step] = []
    done = 0
    for slow, group in groupby(statements, lambda one: one in indexes or bool(_CHANGES_ROWS.match(one))):
        if slow:
            for statement in group:
                done += 1
                index = indexes.get(statement)
                steps.append(_build_index(done, index) if index else Step(done, [], [statement]))
        else:
            changes = list(group)
            done += len(changes)
            kept = [part for change in changes if change not in locks for part in _keep_indexes(change, rebuilt)]
            steps.append(Step(done, [], locks + kept if kept else []))
    return steps


def _build_index(done: int, index: re.Match[str]) -> Step:
    """Build under another name, and then swap. An interrupted build leaves an invalid index, which the next drops."""
    name, draft = index["name"], f"{index['name']}_draft"
    build = [
        f"DROP INDEX CONCURRENTLY IF EXISTS outboxd.{draft}",
        f"CREATE {index['kind']} CONCURRENTLY {draft} ON outboxd.{index['on']}",
    ]
    return Step(done, build, [f"DROP INDEX IF EXISTS {name}", f"ALTER INDEX {draft} RENAME TO {name}"])


def _keep_indexes(statement: str, rebuilt: set[str]) -> list[str]:
    """Leave rebuilt indexes out of a DROP INDEX. Each serves queries until its replacement is ready."""
    if not (drop := re.fullmatch(r"DROP INDEX (\w+(?:,\s*\w+)*)", statement)):
        return [statement]
    return [f"DROP INDEX {name}" for name in re.findall(r"\w+", drop[1]) if name not in rebuilt]


def _render(upgrade: Callable[[], None]) -> str:
    script = io.StringIO()
    options = {"as_sql": True, "output_buffer": script}
    context = MigrationContext.configure(dialect_name="postgresql", dialect_opts={"paramstyle": "named"}, opts=options)
    with Operations.context(context):
        upgrade()
    return script.getvalue()


def _split(script: str) -> list[str]:
    tokens = [" " if token["comment"] else token[0] for token in _TOKEN.finditer(script)]
    statements = ("".join(group).strip() for is_end, group in groupby(tokens, ";".__eq__) if not is_end)
    return [statement for statement in statements if statement]
