"""`outboxd suppressions`."""

import shlex
import sys
from itertools import islice
from typing import Annotated

import typer

from outboxd.mail.addresses import parse_address
from outboxd.mail.headers import check_one_line
from outboxd.mail.stream_names import parse_stream_name
from outboxd.oncall import suppression_csv, suppression_list
from outboxd.oncall.formatting import counted, visible
from outboxd.oncall.suppression_list import Selection
from outboxd.services import suppressions
from outboxd.store.identity import accounts
from outboxd_cli.connecting import actor, admin_context, run
from outboxd_cli.options import Yes, checked
from outboxd_cli.terminal import AsJson, say, show, show_table

app = typer.Typer(no_args_is_help=True, help="Addresses that an account no longer mails.")

PAGE = 100
MAX_LINES_SHOWN = 20

Reason = Annotated[
    str, typer.Option(metavar="TEXT", parser=checked(check_one_line), help="Shown on the mail that this stops.")
]
Cause = Annotated[str | None, typer.Option(metavar="TEXT", help="A part of the cause.")]
Since = Annotated[str | None, typer.Option(metavar="TIME", help="Suppressed since: 2h, 30m, or a time.")]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="Suppressed before.")]
Stream = Annotated[
    str | None,
    typer.Option(metavar="NAME", parser=checked(parse_stream_name), help="Stop only this stream, and not all mail."),
]
StreamFilter = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        parser=checked(suppressions.parse_stream_filter),
        help="Only the entries for this stream. - is those that stop all mail.",
    ),
]


@app.command("list")
def list_suppressions(
    account: str,
    address: Annotated[str | None, typer.Argument(metavar="[ADDRESS|@DOMAIN]")] = None,
    stream: StreamFilter = None,
    cause: Cause = None,
    since: Since = None,
    until: Until = None,
    limit: Annotated[
        int | None, typer.Option(min=1, max=10**9, help=f"Default: {PAGE}, or all of them with --json.")
    ] = None,
    after: Annotated[str, typer.Option(metavar="CURSOR", help="Where the page before ended. An address will do.")] = "",
    as_json: AsJson = False,
) -> None:
    """List an account's suppressed addresses in order, or look one up."""
    selection = Selection(account, address, cause, since, until, stream)
    page = run(suppression_list.page, selection, after, limit or (None if as_json else PAGE))
    columns = {
        "Address": "address",
        "Stream": "stream",
        "Since": "created_at",
        "Message": "message_id",
        "Cause": "cause",
    }
    show_table(page.entries, as_json, columns)
    if page.next_after:
        next_page = f"--after {shlex.quote(visible(page.next_after))}"
        print(f"{len(page.entries):,} of {page.seen.count:,}. For the next page, add {next_page}", file=sys.stderr)


@app.command()
def export(
    account: str, stream: StreamFilter = None, cause: Cause = None, since: Since = None, until: Until = None
) -> None:
    """Print an account's suppressions as CSV, which `import` reads."""
    page = run(suppression_list.page, Selection(account, None, cause, since, until, stream), "", None)
    sys.stdout.buffer.write(suppression_csv.write(page.entries).encode())


@app.command()
def add(
    account: str,
    addresses: Annotated[list[str], typer.Argument(metavar="ADDRESS...", parser=checked(parse_address))],
    reason: Reason = "added by an operator",
    stream: Stream = None,
) -> None:
    """Stop an account's mail to some addresses, including mail that is queued."""
    added = run(suppressions.add, actor(), run(accounts.get_by_name, account).id, addresses, reason, stream)
    print(f"Added: {added}. Already suppressed: {len(addresses) - added}.")


@app.command("import")
def import_csv(
    account: str,
    file: Annotated[
        typer.FileBinaryRead, typer.Argument(help="A CSV file, or an address a line. - is standard input.")
    ],
    column: Annotated[
        str | None, typer.Option(metavar="HEADING|N", help="The column of addresses, if that is unclear.")
    ] = None,
    reason: Reason = "imported",
    stream: Stream = None,
    as_json: AsJson = False,
) -> None:
    """Suppress the addresses in a provider's export or a spreadsheet. It exits 1 if it had to skip a line."""
    with admin_context() as context:
        result = suppression_list.import_csv(context, account, file.read(), column, reason, stream)
    figures = f"Added: {result.added}. Already suppressed: {result.already_suppressed}. Skipped: {len(result.skipped)}."
    show(result, as_json, "\n".join([figures, *result.skipped[:MAX_LINES_SHOWN]]))
    if result.skipped:
        raise typer.Exit(1)


@app.command()
def remove(
    account: str,
    addresses: Annotated[
        list[str] | None, typer.Argument(metavar="[ADDRESS]...", parser=checked(suppressions.parse_address_or_hash))
    ] = None,
    stream: StreamFilter = None,
    cause: Cause = None,
    since: Since = None,
    until: Until = None,
    domain: Annotated[str | None, typer.Option("--domain", metavar="DOMAIN", help="Every address there.")] = None,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Why, for the audit trail.")] = None,
    yes: Yes = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what the filters match, and stop.")] = False,
) -> None:
    """Lift suppressions: those named, or all that match. Mail that was stopped stays so until it is replayed."""
    selection = Selection(account, domain and f"@{domain.removeprefix('@')}", cause, since, until)
    has_filters = selection != Selection(account)
    if has_filters if addresses else not (has_filters or stream):
        raise typer.BadParameter("name some addresses, or else give --stream, --cause, --since, --until or --domain")
    if not addresses:
        selection.stream = stream
        return _remove_matching(selection, reason, yes, dry_run)
    if dry_run:
        raise typer.BadParameter("it goes with filters. Look an address up with `list`", param_hint="--dry-run")
    removed = run(suppressions.remove, actor(), run(accounts.get_by_name, account).id, addresses, reason, stream)
    return print(f"Removed: {removed}. Not suppressed: {len(addresses) - removed}.")


def _remove_matching(selection: Selection, reason: str | None, yes: bool, dry_run: bool) -> None:
    page = run(suppression_list.page, selection, "", 1)
    for cause, count in islice(page.causes.items(), MAX_LINES_SHOWN):
        say(f"{count:>9,}  {cause}")
    if len(page.causes) > MAX_LINES_SHOWN:
        say(f"and {counted(len(page.causes) - MAX_LINES_SHOWN, 'other cause')}")
    matched = counted(page.seen.count, "suppression")
    if dry_run or not page.seen.count:
        return say(f"The filters match {matched}. Nothing was changed.")
    if not yes and sys.stdin.isatty() and (yes := typer.confirm(f"Lift {matched}?")):
        reason = reason or typer.prompt("Reason")
    if not (yes and reason):
        sys.exit("Nothing was changed. To go ahead without being asked, add --yes and --reason.")
    return say(f"Removed: {run(suppression_list.lift, actor(), selection, page.seen, reason)}.")
