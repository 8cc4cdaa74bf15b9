"""`outboxd audit` and `outboxd runs`."""

from typing import Annotated, Any

import typer

from outboxd.oncall import trail
from outboxd.oncall.bulk import reports
from outboxd.oncall.formatting import pairs
from outboxd.oncall.trail import AuditFilter
from outboxd_cli.connecting import run
from outboxd_cli.terminal import AsJson, badge, print_json, print_table, say, show_table

Limit = Annotated[int, typer.Option(min=1, max=100_000)]


def audit(
    message: Annotated[str | None, typer.Argument(metavar="ID", help="Show one message's entries.")] = None,
    actor: Annotated[str | None, typer.Option(metavar="TEXT", help="A part of who did it.")] = None,
    action: Annotated[str | None, typer.Option(metavar="TEXT", help="What was done: pause, replay, erase.")] = None,
    about: Annotated[str | None, typer.Option(metavar="TEXT", help="A part of the reason or the details.")] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="2h, 30m, or a time.")] = None,
    limit: Limit = 50,
    as_json: AsJson = False,
) -> None:
    """Show who did what, when and why, newest first."""
    wanted = AuditFilter(message=message, about=about, actor=actor, action=action, since=since)
    entries = run(trail.search, wanted, limit)
    if as_json:
        return print_json(entries)
    rows = [[e.at, e.actor, e.action, e.reason, pairs({"message": e.message_id} | (e.detail or {}))] for e in entries]
    return print_table(["When", "Who", "Did", "Why", "What"], rows)


def list_runs(
    number: Annotated[int | None, typer.Argument(metavar="[N]", help="Show what became of one run's mail.")] = None,
    limit: Limit = 20,
    as_json: AsJson = False,
) -> None:
    """List the latest runs. A run is one replay, cancel or resolve."""
    columns: Any = {"Run": "id", "Action": "action", "State": lambda one: badge(one.stage)}
    columns |= {"Changed": lambda one: f"{one.changed_count:,} of {one.planned:,}", "Waiting": "waiting"}
    columns |= {"Started": "started_at", "Who": "actor", "Why": "reason"}
    if number is None:
        return show_table(run(reports.latest, limit), as_json, columns)
    report = run(reports.report, number)
    show_table(report, as_json, columns)
    if (counts := report.progress) and not as_json:
        say(
            f"{counts.sent:,} sent, {counts.failed:,} failed again, {counts.held:,} held, "
            f"{counts.cancelled:,} cancelled, {counts.expired:,} expired, {counts.waiting:,} waiting."
        )
    return None
