"""Reads the SQL statements of a revision, without running them."""

import io
import re
from collections.abc import Callable
from itertools import groupby

from alembic.migration import MigrationContext
from alembic.operations import Operations

# A comment, a quoted string or name, a dollar-quoted body, or any other character.
_TOKEN = re.compile(r"""(?P<comment>--[^\n]*|/\*.*?\*/)|'[^']*'|"[^"]*"|(?P<tag>\$\w*\$).*?(?P=tag)|.""", re.DOTALL)


def script_of(upgrade: Callable[[], None]) -> str:
    script = io.StringIO()
    options = {"as_sql": True, "output_buffer": script}
    # With the driver's own style of parameters, each % would be doubled.
    context = MigrationContext.configure(dialect_name="postgresql", dialect_opts={"paramstyle": "named"}, opts=options)
    with Operations.context(context):
        upgrade()
    return script.getvalue()


def statements_of(upgrade: Callable[[], None]) -> list[str]:
    tokens = [" " if token["comment"] else token[0] for token in _TOKEN.finditer(script_of(upgrade))]
    pieces = ("".join(piece).strip() for is_end, piece in groupby(tokens, lambda token: token == ";") if not is_end)
    return [statement for statement in pieces if statement]
