"""`outboxd status`."""

import contextlib
import sys
import time
from collections.abc import Sequence
from typing import Annotated

import msgspec
import typer

from outboxd.errors import DatabaseError, OutboxdError
from outboxd.oncall import status as oncall
from outboxd.oncall.advice import Advice
from outboxd.oncall.context import AdminContext
from outboxd.oncall.formatting import duration, relative, timestamp
from outboxd.oncall.problems import HealthProblem
from outboxd.oncall.status import Status
from outboxd_cli.connecting import admin_context
from outboxd_cli.options import span
from outboxd_cli.terminal import AsJson, badge, console, print_json, print_table, say, styled

EXIT_CODES = {"ok": 0, "warning": 1, "critical": 2}
GROUPS_SHOWN = 10
WATCH_SECONDS = 2


def status(
    watch: Annotated[
        bool, typer.Option("--watch", help="Refresh until Ctrl-C. With --json, a line each time.")
    ] = False,
    max_age: Annotated[
        float | None,
        typer.Option(parser=span, metavar="SPAN", help="Due mail older than this is critical. Default: 5m."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show whether mail is moving, why not, and what to run next. Exits 0 if ok, 1 on a warning, 2 if critical."""
    max_age = oncall.MAX_AGE_SECONDS if max_age is None else max_age
    try:
        with admin_context() as context:
            if watch:
                return _watch(context, max_age, as_json)
            found = oncall.read(context, max_age)
    except OutboxdError as error:
        (print_json if as_json else _print_unreachable)(_unreachable(error))
        raise typer.Exit(EXIT_CODES["critical"]) from None
    (print_json if as_json else _print)(found)
    raise typer.Exit(EXIT_CODES[found.level])


def print_advice(advice: Advice, indent: str) -> None:
    say(indent, advice.text)
    if advice.command:
        say(indent, "  ", styled(advice.command, "bold cyan"))


class _DatabaseUnreachable(msgspec.Struct):
    """The status to show when the database cannot be read."""

    level: str
    problems: list[HealthProblem]
    next_command: str | None


def _unreachable(error: OutboxdError) -> _DatabaseUnreachable:
    usual = "If the API and the workers see the same, no mail is accepted or sent."
    advice = Advice(getattr(error, "fix", usual), "outboxd doctor")
    text = f"{error} {getattr(error, 'cause', '')}".strip()
    return _DatabaseUnreachable("critical", [HealthProblem("database", "critical", text, advice)], advice.command)


def _print_unreachable(found: _DatabaseUnreachable) -> None:
    _print_problems(found.problems)


def _watch(context: AdminContext, max_age: float, as_json: bool) -> None:
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            try:
                found: Status | _DatabaseUnreachable = oncall.read(context, max_age)
            except DatabaseError as error:
                found = _unreachable(error)
            if as_json:
                print(msgspec.json.encode(found).decode())
            else:
                with console:  # One write, so that the screen does not flicker.
                    console.clear()
                    _print(found) if isinstance(found, Status) else _print_unreachable(found)
            sys.stdout.flush()
            time.sleep(WATCH_SECONDS)


def _print_problems(problems: list[HealthProblem]) -> None:
    for problem in problems:
        say(badge(problem.level), ": ", problem.text)
        print_advice(problem.advice, "  ")


def _print(found: Status) -> None:
    backlog, now = found.backlog, found.at
    _print_problems(found.problems)
    if not found.problems:
        say(badge("ok"), ": Nothing is stuck.")
    if found.allow_recipients:
        say(badge("note"), ": ", found.allow_recipients.describe())
    say()
    ages = [f"{name} {duration(age)}" for name, age in backlog.oldest_due_by_priority.items() if age]
    oldest = f" (oldest: {', '.join(ages)})" if ages else ""
    say("Backlog      ", f"{backlog.due:,} due{oldest}; {backlog.sending:,} sending; {backlog.later:,} for later")
    if pace := backlog.describe_pace():
        say("Pace         ", pace)
    say("Last minute  ", ", ".join(f"{n:,} {what}" for what, n in msgspec.structs.asdict(found.last_minute).items()))
    say("Not sent     ", ", ".join(f"{count:,} {state}" for state, count in found.unsent.items()))
    say("As of        ", timestamp(now))

    providers = [
        [
            p.name,
            badge(p.state),
            p.since and relative(p.since, now),
            p.dedupe_seconds and duration(p.dedupe_seconds),
            p.why,
        ]
        for p in found.providers
    ]
    workers = [
        [
            worker.name + " (draining)" * worker.draining,
            worker.version,
            worker.leased,
            sum(health.connections for health in worker.providers.values()),
            relative(worker.seen_at, now),
        ]
        for worker in found.workers
    ]
    groups = [
        [f"{g.count:,}", f"{g.last_hour:,}", badge(g.state), g.providers, relative(g.last_at, now), g.cause]
        for g in found.failures[:GROUPS_SHOWN]
    ]
    _section(["Provider", "State", "Since", "Dedupes for", "Why"], providers)
    _section(["Worker", "Version", "Leased", "Connections", "Seen"], workers)
    _section(["Messages", "Last hour", "State", "Provider", "Latest", "Cause"], groups)
    if len(found.failures) > GROUPS_SHOWN:
        say("More causes are in --json and in the console.")
    if found.next_command:
        say()
        say("Next: ", styled(found.next_command, "bold cyan"))


def _section(headings: list[str], rows: Sequence[Sequence[object]]) -> None:
    if rows:
        say()
        print_table(headings, rows)
