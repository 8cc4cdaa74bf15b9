"""`outboxd streams`."""

import sys
from typing import Annotated

import typer

from outboxd.auth.principal import PriorityName
from outboxd.config.settings import load_settings
from outboxd.intake.unsubscribe_links import SET_PUBLIC_URL
from outboxd.mail.stream_names import parse_stream_name
from outboxd.services import streams
from outboxd.services.accounts import parse_provider_name
from outboxd.services.streams import StreamSettings
from outboxd.store.identity.streams import Stream
from outboxd_cli.connecting import actor, run
from outboxd_cli.options import checked, plain_name
from outboxd_cli.terminal import AsJson, show, show_table

app = typer.Typer(no_args_is_help=True, help="Streams: kinds of mail, each with its own priority, route and quota.")

Account = Annotated[str, typer.Argument(metavar="ACCOUNT", parser=plain_name)]
StreamName = Annotated[str, typer.Argument(metavar="NAME", parser=checked(parse_stream_name))]

_PRIORITY = typer.Option(case_sensitive=False, help="For its messages that give none. By default, normal.")
_ROUTE = typer.Option(
    "--provider",
    metavar="NAME",
    parser=checked(lambda given: given and parse_provider_name(given)),
    help="Only these send its mail, in this order. Repeat it for several; '' for the account's route.",
)
_QUOTA = typer.Option(min=0, max=2**31 - 1, help="New messages a day (UTC), apart from the account's; 0 to share that.")
_UNSUBSCRIBE = typer.Option("--unsubscribe/--no-unsubscribe", help="Add one-click unsubscribe to its mail.")


@app.command("update", help="Replace the settings that are given. A new route applies to waiting mail too.")
@app.command("create", help='Create a stream. A message joins it with "stream": NAME.')
def create_or_update(
    command: typer.Context,
    account: Account,
    name: StreamName,
    priority: Annotated[PriorityName | None, _PRIORITY] = None,
    provider: Annotated[list[str] | None, _ROUTE] = None,
    daily_quota: Annotated[int | None, _QUOTA] = None,
    unsubscribe: Annotated[bool | None, _UNSUBSCRIBE] = None,
    as_json: AsJson = False,
) -> None:
    settings = StreamSettings()
    if priority:
        settings["priority"] = priority
    if provider:
        settings["route"] = list(filter(None, provider))
    if daily_quota is not None:
        settings["daily_quota"] = daily_quota or None
    if unsubscribe is not None:
        settings["unsubscribe"] = unsubscribe
    change = streams.create if command.info_name == "create" else streams.update
    _show(run(change, actor(), account, name, settings), as_json)
    if unsubscribe and not load_settings().public_url:
        warning = "These settings have no public_url. If the API's have none either, it refuses this stream's mail."
        print(warning, SET_PUBLIC_URL, file=sys.stderr)


@app.command("list")
def list_streams(
    account: Annotated[str | None, typer.Argument(metavar="[ACCOUNT]", parser=plain_name)] = None,
    as_json: AsJson = False,
) -> None:
    """List the streams of one account, or of all."""
    _show(run(streams.list_streams, account), as_json)


@app.command()
def delete(account: Account, name: StreamName, as_json: AsJson = False) -> None:
    """Refuse new mail for a stream. The mail that it has is still sent, on its route."""
    if not run(streams.delete, actor(), account, name):
        raise streams.not_found(account, name)
    show({"account": account, "deleted": name}, as_json, f"Deleted the stream {name} of {account}.")


def _show(found: Stream | list[Stream], as_json: bool) -> None:
    names = {"Account": "account", "Name": "name", "Priority": "priority", "Daily quota": "daily_quota"}
    rest = {"Unsubscribe": lambda stream: "yes" if stream.unsubscribe else "no"}
    show_table(found, as_json, {**names, **rest, "Route": "route"})
