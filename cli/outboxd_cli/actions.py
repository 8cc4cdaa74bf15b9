"""`outboxd replay`, `cancel` and `resolve`: a preview, a question, and a run."""

import contextlib
import sys
import time
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from msgspec import structs
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from outboxd.delivery.actions import Risk
from outboxd.errors import require_text
from outboxd.oncall.bulk import confirmation, execution, planning
from outboxd.oncall.bulk.action import CANCELLED_ALREADY, BulkAction
from outboxd.oncall.bulk.planning import Preview
from outboxd.oncall.context import AdminContext
from outboxd.oncall.formatting import counted, duration, relative, timestamp
from outboxd.store.bulk.runs import Run
from outboxd.store.reports.message_filter import MessageFilter
from outboxd_cli import STARTED
from outboxd_cli.connecting import admin_context
from outboxd_cli.filters import read_ids, with_filters
from outboxd_cli.options import DryRun, Reason, Yes
from outboxd_cli.terminal import AsJson, badge, print_json, say, styled

PAST = {"replay": "Replayed", "cancel": "Cancelled", "resolve": "Resolved"}


@with_filters
def replay(
    filters: MessageFilter,
    reason: Reason = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    allow_duplicates: Annotated[
        bool, typer.Option("--allow-duplicates", help="Also replay mail that may have gone already.")
    ] = False,
    rate: Annotated[float | None, typer.Option(metavar="N", help="Make N messages due each second.")] = None,
    again: Annotated[bool, typer.Option("--again", help="Include mail that an earlier run has replayed.")] = False,
    via: Annotated[
        str | None,
        typer.Option(metavar="PROVIDER", help="Send it only through this provider, whatever its route or pin."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Send mail again, to the recipients who were not sent it. It first shows the risk of a second copy."""
    terms = {"action": "replay", "allow_duplicates": allow_duplicates, "rate": rate, "again": again, "via": via}
    _act(filters, terms, reason, yes, dry_run, as_json)


@with_filters
def cancel(
    filters: MessageFilter, reason: Reason = None, yes: Yes = False, dry_run: DryRun = False, as_json: AsJson = False
) -> None:
    """Cancel mail that is queued, retrying or held; with --run, what is left of a replay. A replay undoes it."""
    _act(filters, {"action": "cancel"}, reason, yes, dry_run, as_json)


@with_filters
def resolve(
    filters: MessageFilter,
    finding: Annotated[Literal["sent", "failed"], typer.Option("--as", help="What the provider's log shows.")],
    reason: Reason = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Mark held mail as sent or failed, once you know which. Nothing is sent."""
    _act(filters, {"action": "resolve", "finding": finding}, reason, yes, dry_run, as_json)


def _act(
    filters: MessageFilter, terms: dict[str, Any], reason: str | None, yes: bool, dry_run: bool, as_json: bool
) -> None:
    if filters.ids is None and not any(filters.given()) and not sys.stdin.isatty():
        filters = structs.replace(filters, ids=read_ids() or None)
    if filters.ids == []:
        raise typer.BadParameter("standard input holds no ID")
    bulk = BulkAction(
        **structs.asdict(filters), **terms, reason="" if reason is None else require_text("reason", reason)
    )
    bulk.check()
    if yes and not (reason or dry_run):
        raise typer.BadParameter("--yes needs a reason for the audit trail", param_hint="--reason")

    with admin_context() as context:
        preview = planning.preview(context, bulk, asked_seconds_ago=time.monotonic() - STARTED)
        if not as_json:
            _print_preview(bulk, preview)
        wanted = (preview.count or bulk.stops_a_run) and not dry_run
        if wanted and not yes:
            reason = None if as_json else _ask(preview, reason)
        run = _run(context, structs.replace(bulk, reason=reason), preview) if wanted and reason else None

    if as_json:
        print_json({"preview": preview, "run": run})
    elif run:
        _print_run(run, preview)
    elif not wanted:
        say("Nothing was changed.")
    if wanted and not run:
        sys.exit("Nothing was changed. To go ahead without being asked, add --yes and --reason.")
    if not dry_run and _fell_short(bulk, preview, run):
        raise typer.Exit(1)


def _fell_short(bulk: BulkAction, preview: Preview, run: Run | None) -> bool:
    """Return whether to exit 1. A filter is expected to match some mail that cannot be changed, but an ID is not."""
    unmet = preview.withheld or any(not refusal.harmless for refusal in preview.refused)
    if run and bulk.action == "cancel":  # An attempt that was under way may have sent it.
        unmet = unmet or any(reason != CANCELLED_ALREADY.text for reason in run.passed_over)
    stopped = run is not None and run.state == "cancelled"
    return stopped or bool(unmet and (bulk.ids is not None or run is None))


def _ask(preview: Preview, reason: str | None) -> str | None:
    """Ask on the terminal, and return the reason if the answer is yes. Standard input may have brought the IDs."""
    if not sys.stdout.isatty():
        return None
    with contextlib.suppress(OSError), contextlib.ExitStack() as files:
        keyboard = sys.stdin if sys.stdin.isatty() else files.enter_context(Path("/dev/tty").open())

        def ask(question: str) -> str:
            print(question, end=" ", flush=True)
            return keyboard.readline().strip()

        if ask(f"{preview.action.capitalize()} {counted(preview.count)}? [y/N]").lower() in ("y", "yes"):
            return reason or ask("Reason:")
    return None


def _run(context: AdminContext, bulk: BulkAction, preview: Preview) -> Run:
    started = confirmation.confirm(context, bulk, preview.as_of)
    terminal = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    try:
        with Progress(*columns, console=terminal, disable=not terminal.is_terminal, transient=True) as progress:
            bar = progress.add_task(f"Run {started.run_id}", total=len(started.plan.message_ids))
            return execution.execute(context, started, lambda handled: progress.advance(bar, handled))
    except BaseException:
        print(f"Run {started.run_id} was interrupted. Repeat the command to do the rest.", file=sys.stderr)
        raise


def _print_preview(bulk: BulkAction, preview: Preview) -> None:
    def line(count: int, text: str, style: str = "") -> None:
        say(styled(f"{count:>9,}  {text}", style if count else "dim"))

    if bulk.action == "replay":
        until = preview.covered_until
        deadline = f" until {timestamp(until)} ({relative(until, preview.as_of)})" if until else ""
        fate = ": left out, unless you add --allow-duplicates" if preview.withheld else ""
        line(preview.risks[Risk.NEVER_SENT], "never sent", "green")
        line(preview.risks[Risk.COVERED], f"covered by the provider's dedupe{deadline}", "green")
        line(preview.risks[Risk.MAY_DUPLICATE], f"may duplicate{fate}", "yellow")
    else:
        line(preview.count, f"to be marked {bulk.finding}" if bulk.finding else "to be cancelled")
    for refusal in preview.refused:
        more = ", ..." if refusal.count > len(refusal.examples) else ""
        examples = f" ({', '.join(refusal.examples)}{more})" if refusal.examples else ""
        line(refusal.count, f"{'skipped' if refusal.harmless else 'refused'}: {refusal.reason}{examples}")
    if preview.replayed_before:
        say("To replay those of an earlier run once more, add --again.")
    for warning in preview.warnings:
        say(badge("warning"), ": ", warning)
    if preview.count and preview.estimate_seconds is not None:
        say(f"Sending should take about {duration(max(1, preview.estimate_seconds))}.")


def _print_run(run: Run, preview: Preview) -> None:
    say(f"{PAST[run.action]} {counted(run.changed_count)} as run {run.id}.")
    if run.action == "replay" and (risky := run.changed.get(Risk.MAY_DUPLICATE, 0)) > preview.risks[Risk.MAY_DUPLICATE]:
        say(badge("warning"), f": {risky:,} of them may duplicate, which is more than the preview showed.")
    for reason, count in run.passed_over.items():
        say(badge("warning"), f": {count:,} from the preview skipped: {reason}.")
    if run.state == "cancelled":
        say(badge("warning"), ": Someone cancelled this run before it had finished.")
    elif run.action == "replay" and run.changed_count:
        say("Follow it:        ", styled(f"outboxd runs {run.id}", "bold cyan"))
        say("Cancel the rest:  ", styled(f"outboxd cancel --run {run.id}", "bold cyan"))
