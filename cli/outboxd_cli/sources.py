"""`outboxd sources`."""

from collections.abc import Sequence
from typing import Annotated

import typer

from outboxd.config.sources import DEFAULT_TABLE, parse_table
from outboxd.oncall import source_health
from outboxd.oncall.formatting import duration
from outboxd.oncall.source_rows import RowExplanation
from outboxd.services import sources
from outboxd.store.sources import ddl, reports
from outboxd.store.sources.reports import SourceReport
from outboxd_cli.connecting import actor, run
from outboxd_cli.options import checked, plain_name
from outboxd_cli.status import print_advice
from outboxd_cli.terminal import AsJson, badge, print_json, say, show_table

app = typer.Typer(no_args_is_help=True, help="Tables in applications' databases, whose rows become messages.")


@app.command()
def schema(
    table: Annotated[str, typer.Option(metavar="[SCHEMA.]NAME", parser=checked(parse_table))] = DEFAULT_TABLE,
) -> None:
    """Print the SQL that creates the table. Run it in the application's database."""
    print(ddl.create_table(table), end="")


@app.command("list")
def list_sources(as_json: AsJson = False) -> None:
    """List the sources, as an API process last saw them."""
    show_table(
        run(reports.list_all),
        as_json,
        {
            "Source": "name",
            "Account": "account",
            "Waiting": "backlog",
            "Oldest": lambda source: duration(source.oldest_seconds) if source.backlog else None,
            "Rejected": "rejected",
            "Seen": lambda source: f"{duration(source.silent_seconds)} ago",
            "State": _state,
        },
    )


@app.command()
def forget(name: Annotated[str, typer.Argument(parser=plain_name)]) -> None:
    """Stop reporting on a source that you have taken out of the settings. Its table is not touched."""
    run(sources.forget, actor(), name)
    print(f"The source {name} is forgotten. It returns if an API process still polls it.")


def print_rows(rows: Sequence[RowExplanation], as_json: bool) -> None:
    """Print what `explain` says of rows that are not messages yet."""
    if as_json:
        return print_json({"state": rows[0].state, "why": rows[0].why, "rows": rows})
    for one in rows:
        say(badge(one.state), ": ", one.why)
        say("It was inserted at ", one.row.inserted_at, ", and is not a message yet. Next:")
        print_advice(one.next_step, "  ")
    return None


def _state(source: SourceReport) -> object:
    outage = source_health.outage(source)
    return outage.text if outage else badge("ok")
