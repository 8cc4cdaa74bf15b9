"""`outboxd erase` and `outboxd export`."""

import sys
from typing import Annotated

import typer

from outboxd.oncall.formatting import counted
from outboxd.oncall.people import erasure
from outboxd.oncall.people.export import export as export_person
from outboxd_cli.connecting import admin_context
from outboxd_cli.options import DryRun, Reason, Yes
from outboxd_cli.terminal import AsJson, print_json, print_table, say, show_figures

Recipient = Annotated[str, typer.Option(metavar="ADDRESS", help="The person's address.")]
InAccount = Annotated[str | None, typer.Option(metavar="NAME", help="Only in this account. Default: in all.")]


def erase(
    recipient: Recipient,
    reason: Reason = None,
    account: InAccount = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Remove a person's address, name and mail from the database, and cancel their waiting mail. It is for good."""
    if yes and not (reason or dry_run):
        raise typer.BadParameter("--yes needs a reason for the audit trail", param_hint="--reason")
    with admin_context() as context:
        if dry_run or not yes:
            preview = erasure.preview(context, recipient, account)
            show_figures(preview, as_json, "This would erase:", preview.figures())
            if dry_run:
                return None if as_json else say("Nothing was changed.")
            if as_json or not (sys.stdin.isatty() and typer.confirm("Erase this person, for good?")):
                sys.exit("Nothing was changed. To go ahead without being asked, add --yes and --reason.")
        report = erasure.erase(context, recipient, account, reason or typer.prompt("Reason"))
    show_figures(report, as_json, "Erased in part:" if report.being_sent else "Erased:", report.figures())
    if report.being_sent:
        sys.exit(f"Not finished: {counted(len(report.being_sent))} being sent now. Run this again in a moment.")
    return None


def export(recipient: Recipient, account: InAccount = None, as_json: AsJson = False) -> None:
    """Show what is stored about a person. --json gives all of it, with their mail's content."""
    with admin_context() as context:
        found = export_person(context, recipient, account)
    if as_json:
        return print_json(found)
    rows = [
        (one.id, one.accepted_at, one.account, one.role, one.recipient and one.recipient.state)
        for one in found.messages
    ]
    print_table(["ID", "Accepted", "Account", "Role", "State"], rows)
    more = f"{counted(len(found.suppressions), 'suppression')} and {counted(len(found.other_records), 'other record')}"
    return say(f"{counted(len(rows))}, {more}. Add --json for all of it.")
