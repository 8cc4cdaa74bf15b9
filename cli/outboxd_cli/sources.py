"""`outboxd sources`."""

from typing import Annotated

import typer

from outboxd.config.sources import DEFAULT_TABLE, parse_table
from outboxd.errors import checked_field
from outboxd.store.sources import ddl

app = typer.Typer(no_args_is_help=True, help="Tables in applications' databases, whose rows become messages.")


@app.callback()
def _group() -> None:
    pass


@app.command()
def schema(table: Annotated[str, typer.Option(metavar="[SCHEMA.]NAME")] = DEFAULT_TABLE) -> None:
    """Print the SQL that creates the table. Run it in the application's database."""
    print(ddl.create_table(checked_field("--table", parse_table, table)), end="")
