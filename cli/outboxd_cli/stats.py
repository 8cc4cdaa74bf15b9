"""`outboxd stats`."""

from typing import Annotated

import typer

from outboxd.oncall import stats
from outboxd.oncall.formatting import timestamp
from outboxd.oncall.stats import DEFAULT_SINCE, StatsQuery
from outboxd.store.counts import OUTCOMES, Counts
from outboxd_cli.connecting import admin_context
from outboxd_cli.terminal import AsJson, print_json, print_table, say


def show_stats(
    since: Annotated[str, typer.Option(metavar="TIME", help="Accepted since: 2h, 7d, or a time.")] = DEFAULT_SINCE,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Accepted before.")] = None,
    account: Annotated[str | None, typer.Option(metavar="NAME", help="Only this account.")] = None,
    stream: Annotated[str | None, typer.Option(metavar="NAME", help="Only this stream.")] = None,
    provider: Annotated[str | None, typer.Option(metavar="NAME", help="The provider of the last attempt.")] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="GROUP", help="account (default), stream, provider, hour, day, week or month. Repeat it."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Count the recipients of the mail accepted in a period, by what has become of them."""
    with admin_context() as context:
        found = stats.read(context, StatsQuery(since, until, account, provider, ",".join(by or ["account"]), stream))
    if as_json:
        return print_json(found)
    end = timestamp(found.until) if found.until else "now"
    say(f"Recipients of the mail accepted from {timestamp(found.since)} to {end}.")
    rows = [[*(stats.label(row, name) for name in found.by), *_figures(row)] for row in found.rows if found.by]
    if len(rows) != 1:
        rows.append([*("Total" if name == found.by[0] else "" for name in found.by), *_figures(found.total)])
    return print_table([name.capitalize() for name in (*found.by, *OUTCOMES)], rows)


def _figures(row: Counts) -> list[str]:
    return [f"{getattr(row, name):,} ({stats.share(row, name)})".removesuffix(" ()") for name in OUTCOMES]
