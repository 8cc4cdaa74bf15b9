"""`outboxd accounts`."""

import sys
from collections.abc import Callable
from typing import Annotated, Any, Literal, cast

import typer

from outboxd.oncall import account_deletion
from outboxd.services import accounts
from outboxd.services.accounts import (
    AccountSettings,
    normalize_mailbox,
    parse_allowed_sender,
    parse_origin,
    parse_provider_name,
)
from outboxd.store.identity.accounts import Account, list_all
from outboxd_cli.connecting import actor, admin_context, run
from outboxd_cli.options import DryRun, Name, Yes, checked
from outboxd_cli.terminal import AsJson, say, show_figures, show_table

app = typer.Typer(no_args_is_help=True, help="Accounts: who may send, as whom, and how much.")


def _repeatable(name: str, metavar: str, parse: Callable[[str], str], description: str) -> Any:
    parser = checked(lambda given: given and parse(given))
    return typer.Option(name, metavar=metavar, parser=parser, help=f"{description} Repeat it for several; '' for none.")


_SENDER = typer.Option("--from", metavar="ADDRESS", parser=checked(normalize_mailbox), help="The default sender.")
_NOTIFY = _repeatable("--notify", "ADDRESS", normalize_mailbox, "Gets mail that names no recipient.")
_ALLOWED = _repeatable("--allow-from", "ADDRESS_OR_DOMAIN", parse_allowed_sender, "Another sender for messages.")
_ORIGINS = _repeatable("--cors-origin", "URL", parse_origin, "A site whose pages may post.")
_ROUTE = _repeatable("--provider", "NAME", parse_provider_name, "Only these send its mail, in this order.")
_IF_UNSURE = typer.Option(help="What to do when a provider may or may not have a mail.")
_QUOTA = typer.Option(min=0, max=2**31 - 1, help="New messages a day (UTC); 0 for no limit.")


@app.command("update", help="Replace the settings that are given. Accepted mail keeps its sender and recipients.")
@app.command("create", help="Create an account, which needs --from. Then give it a key with `outboxd keys create`.")
def create_or_update(
    command: typer.Context,
    name: Name,
    sender: Annotated[str | None, _SENDER] = None,
    notify: Annotated[list[str] | None, _NOTIFY] = None,
    allow_from: Annotated[list[str] | None, _ALLOWED] = None,
    cors_origin: Annotated[list[str] | None, _ORIGINS] = None,
    provider: Annotated[list[str] | None, _ROUTE] = None,
    if_unsure: Annotated[Literal["resend", "hold", "default"] | None, _IF_UNSURE] = None,
    daily_quota: Annotated[int | None, _QUOTA] = None,
    as_json: AsJson = False,
) -> None:
    lists = {"notify": notify, "allowed_senders": allow_from, "cors_origins": cors_origin, "route": provider}
    settings = cast(AccountSettings, {field: list(filter(None, given)) for field, given in lists.items() if given})
    if sender:
        settings["sender"] = sender
    elif command.info_name == "create":
        raise typer.BadParameter("a new account needs a default sender", param_hint="--from")
    if if_unsure:
        settings["if_unsure"] = None if if_unsure == "default" else if_unsure
    if daily_quota is not None:
        settings["daily_quota"] = daily_quota or None
    _show(run(accounts.create if command.info_name == "create" else accounts.update, actor(), name, settings), as_json)


@app.command("list")
def list_accounts(as_json: AsJson = False) -> None:
    """List the accounts."""
    _show(run(list_all), as_json)


@app.command()
def delete(
    name: Name,
    cancel_waiting: Annotated[bool, typer.Option("--cancel-waiting", help="Even if it has mail to send.")] = False,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Why, for the audit trail.")] = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Delete an account and all its data, for good. If this is interrupted, run it again."""
    with admin_context() as context:
        if dry_run or not yes:
            preview = account_deletion.preview(context, name)
            show_figures(preview, as_json, f"This would delete {name}, with:", preview.figures())
            if dry_run:
                return None if as_json else say("Nothing was changed.")
            if as_json or not (sys.stdin.isatty() and typer.prompt("To delete it for good, type its name") == name):
                sys.exit("Nothing was changed. To go ahead without being asked, add --yes.")
        deleted = account_deletion.delete(context, name, cancel_waiting, reason)
    return show_figures(deleted, as_json, f"Deleted {name}, with:", deleted.figures())


def _show(found: Account | list[Account], as_json: bool) -> None:
    senders = {"Name": "name", "From": "sender", "Also from": "allowed_senders", "Notify": "notify"}
    rules = {"Origins": "cors_origins", "If unsure": "if_unsure", "Daily quota": "daily_quota", "Route": "route"}
    show_table(found, as_json, senders | rules | {"Paused": "pause_reason"})
