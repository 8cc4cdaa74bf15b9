"""`outboxd audit` and `outboxd runs`."""

from typing import Annotated

import typer

from outboxd.oncall import search
from outboxd.oncall.formatting import pairs
from outboxd.store.bulk import runs
from outboxd_cli.connecting import admin_context, open_database
from outboxd_cli.terminal import AsJson, badge, print_json, print_table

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
    with open_database() as database:
        found = database.run(runs.latest, limit)
    if as_json:
        return print_json(found)
    rows = [
        [
            r.id,
            r.action,
            badge(r.state),
            f"{r.changed_count:,} of {r.planned:,}",
            r.started_at,
            r.last_due_at,
            r.actor,
            r.reason,
        ]
        for r in found
    ]
    return print_table(["Run", "Action", "State", "Changed", "Started", "Last slot", "Who", "Why"], rows)
