"""`outboxd suppressions`."""

from typing import Annotated

import typer

from outboxd.mail.addresses import parse_mailbox
from outboxd.mail.headers import check_one_line
from outboxd.services import suppressions
from outboxd.store.identity import accounts
from outboxd.store.suppressions import search
from outboxd_cli.connecting import actor, run
from outboxd_cli.options import checked
from outboxd_cli.terminal import AsJson, show_table

app = typer.Typer(no_args_is_help=True, help="Addresses that an account no longer mails.")

_address = checked(lambda given: parse_mailbox(given).address)
Addresses = Annotated[list[str], typer.Argument(metavar="ADDRESS...", parser=_address)]


@app.command("list")
def list_suppressions(
    account: str,
    address: Annotated[str | None, typer.Argument(metavar="[ADDRESS]", parser=_address)] = None,
    as_json: AsJson = False,
) -> None:
    """List an account's suppressed addresses, or look one up."""
    columns = {"Address": "address", "Since": "created_at", "Message": "message_id", "Cause": "cause"}
    show_table(run(search, run(accounts.get_by_name, account).id, address), as_json, columns)


@app.command()
def add(
    account: str,
    addresses: Addresses,
    reason: Annotated[
        str, typer.Option(metavar="TEXT", parser=checked(check_one_line), help="Shown on the mail that this stops.")
    ] = "added by an operator",
) -> None:
    """Stop an account's mail to some addresses, including mail that is queued."""
    added = run(suppressions.add, actor(), run(accounts.get_by_name, account).id, addresses, reason)
    print(f"Added: {added}. Already suppressed: {len(addresses) - added}.")


@app.command()
def remove(account: str, addresses: Addresses) -> None:
    """Let mail go to some addresses again. Mail that was stopped stays so until it is replayed."""
    removed = run(suppressions.remove, actor(), run(accounts.get_by_name, account).id, addresses)
    print(f"Removed: {removed}. Not suppressed: {len(addresses) - removed}.")
