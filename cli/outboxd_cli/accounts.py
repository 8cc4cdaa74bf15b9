"""`outboxd accounts`."""

from collections.abc import Callable
from enum import StrEnum
from typing import Annotated, Any, cast

import typer
from sqlalchemy import Connection

from outboxd.services import accounts
from outboxd.services.accounts import AccountSettings, normalize_mailbox, parse_address_or_domain, parse_origin
from outboxd.store.identity.accounts import Account, list_all
from outboxd_cli.connecting import actor, open_database
from outboxd_cli.options import checked, plain_name
from outboxd_cli.terminal import AsJson, print_json, print_table

app = typer.Typer(no_args_is_help=True, help="Accounts: who may send, as whom, and how much.")


class Unsure(StrEnum):
    RESEND = "resend"
    HOLD = "hold"
    DEFAULT = "default"


def _repeatable(name: str, metavar: str, parse: Callable[[str], str], description: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(
        name,
        metavar=metavar,
        parser=checked(lambda given: given and parse(given)),
        help=f"{description} Repeat it for several; '' for none.",
    )
    return option


Name = Annotated[str, typer.Argument(metavar="NAME", parser=plain_name)]
_SENDER = typer.Option("--from", metavar="ADDRESS", parser=checked(normalize_mailbox), help="The default sender.")
Notify = Annotated[
    list[str] | None, _repeatable("--notify", "ADDRESS", normalize_mailbox, "Gets mail that names no recipient.")
]
Allowed = Annotated[
    list[str] | None,
    _repeatable("--allow-from", "ADDRESS_OR_DOMAIN", parse_address_or_domain, "Another sender that messages may name."),
]
Origins = Annotated[list[str] | None, _repeatable("--cors-origin", "URL", parse_origin, "A site whose pages may post.")]
IfUnsure = Annotated[Unsure | None, typer.Option(help="What to do when a provider may or may not have a mail.")]
Quota = Annotated[int | None, typer.Option(min=0, max=2**31 - 1, help="New messages a day (UTC); 0 for no limit.")]


@app.command()
def create(
    name: Name,
    sender: Annotated[str, _SENDER],
    notify: Notify = None,
    allow_from: Allowed = None,
    cors_origin: Origins = None,
    if_unsure: IfUnsure = None,
    daily_quota: Quota = None,
    as_json: AsJson = False,
) -> None:
    """Create an account. Then give it a key with `outboxd keys create`."""
    settings = _given(sender, notify, allow_from, cors_origin, if_unsure, daily_quota)
    _change(accounts.create, name, settings, as_json)


@app.command()
def update(
    name: Name,
    sender: Annotated[str | None, _SENDER] = None,
    notify: Notify = None,
    allow_from: Allowed = None,
    cors_origin: Origins = None,
    if_unsure: IfUnsure = None,
    daily_quota: Quota = None,
    as_json: AsJson = False,
) -> None:
    """Replace the settings that are given. Mail already accepted keeps its sender and recipients."""
    settings = _given(sender, notify, allow_from, cors_origin, if_unsure, daily_quota)
    _change(accounts.update, name, settings, as_json)


@app.command("list")
def list_accounts(as_json: AsJson = False) -> None:
    """List the accounts."""
    with open_database() as database:
        found = database.run(list_all)
    if as_json:
        print_json(found)
    else:
        _print(found)


def _given(
    sender: str | None,
    notify: list[str] | None,
    allowed_senders: list[str] | None,
    cors_origins: list[str] | None,
    if_unsure: Unsure | None,
    daily_quota: int | None,
) -> AccountSettings:
    lists = {"notify": notify, "allowed_senders": allowed_senders, "cors_origins": cors_origins}
    settings: Any = {name: list(filter(None, values)) for name, values in lists.items() if values}
    if sender:
        settings["sender"] = sender
    if if_unsure:
        settings["if_unsure"] = None if if_unsure is Unsure.DEFAULT else if_unsure.value
    if daily_quota is not None:
        settings["daily_quota"] = daily_quota or None
    return cast(AccountSettings, settings)


def _change(
    write: Callable[[Connection, str, str, AccountSettings], Account],
    name: str,
    settings: AccountSettings,
    as_json: bool,
) -> None:
    with open_database() as database:
        account = database.run(write, actor(), name, settings)
    if as_json:
        print_json(account)
    else:
        _print([account])


def _print(found: list[Account]) -> None:
    print_table(
        ["Name", "From", "Also from", "Notify", "Origins", "If unsure", "Daily quota", "Paused"],
        [
            [a.name, a.sender, a.allowed_senders, a.notify, a.cors_origins, a.if_unsure, a.daily_quota, a.pause_reason]
            for a in found
        ],
    )
