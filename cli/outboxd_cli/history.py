"""`outboxd audit` and `outboxd runs`."""

from typing import Annotated, Any

import typer

from outboxd.oncall import search
from outboxd.oncall.formatting import pairs
from outboxd.store.bulk import runs
from outboxd_cli.connecting import admin_context, run
from outboxd_cli.terminal import AsJson, badge, print_json, print_table, show_table

Limit = Annotated[int, typer.Option(min=1, max=100_000)]


def audit(
    message: Annotated[str | None, typer.Argument(metavar="ID", help="Show one message's entries.")] = None,
    actor: Annotated[str | None, typer.Option(metavar="TEXT", help="A part of who did it.")] = None,
    action: Annotated[str | None, typer.Option(metavar="TEXT", help="The start of what was done.")] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="2h, 30m, or a time.")] = None,
    limit: Limit = 50,
    as_json: AsJson = False,
) -> None:
    """Show who did what, when and why, newest first."""
    with admin_context() as context:
        entries = search.audit_trail(context, limit, message=message, actor=actor, action=action, since=since)
    if as_json:
        return print_json(entries)
    rows = [[e.at, e.actor, e.action, e.reason, pairs({"message": e.message_id} | (e.detail or {}))] for e in entries]
    return print_table(["When", "Who", "Did", "Why", "What"], rows)


def list_runs(limit: Limit = 20, as_json: AsJson = False) -> None:
    """List the latest replays, cancels and resolves."""
    columns: Any = {"Run": "id", "Action": "action", "State": lambda one: badge(one.state)}
    columns |= {"Changed": lambda one: f"{one.changed_count:,} of {one.planned:,}", "Started": "started_at"}
    show_table(
        run(runs.latest, limit), as_json, columns | {"Last slot": "last_due_at", "Who": "actor", "Why": "reason"}
    )
