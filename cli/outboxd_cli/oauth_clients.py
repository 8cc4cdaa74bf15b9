"""`outboxd oauth-clients`."""

from typing import Annotated

import typer

from outboxd.services import oauth_clients
from outboxd.services.oauth_clients import OAuthClientDefinition
from outboxd.store.identity import accounts
from outboxd.store.identity.oauth_clients import list_all
from outboxd_cli.connecting import actor, run
from outboxd_cli.terminal import AsJson, show, show_table

app = typer.Typer(no_args_is_help=True, help="OAuth clients, whose access tokens the API takes in place of a key.")

ClientId = Annotated[str, typer.Argument(help="The `client_id` in its tokens.")]


@app.command()
def add(
    account: str,
    client_id: ClientId,
    client: Annotated[
        str | None, typer.Option(metavar="NAME", help="Share messages with this client's API keys.")
    ] = None,
    subject: Annotated[
        str | None, typer.Option(help="The `sub` of its own tokens, if that is not its ID. Any other is a user's.")
    ] = None,
    send_only: Annotated[bool, typer.Option("--send-only", help="Limit it as a send-only key is limited.")] = False,
    as_json: AsJson = False,
) -> None:
    """Let a client's tokens act for an account."""
    added = run(oauth_clients.add, actor(), account, client_id, OAuthClientDefinition(client, subject, send_only))
    show(added, as_json, f"Tokens of {added.client_id} now act for the account {account}.")


@app.command("list")
def list_clients(account: Annotated[str | None, typer.Argument()] = None, as_json: AsJson = False) -> None:
    """List the clients, of one account or of all."""
    columns = {"Client ID": "client_id", "Account": "account", "Scope": "client", "Subject": "subject"}
    found = run(list_all, account and run(accounts.get_by_name, account).name)
    show_table(found, as_json, columns | {"Send only": "send_only", "Enabled": "enabled"})


@app.command()
def disable(account: str, client_id: ClientId) -> None:
    """Refuse the tokens of a client and of its users. Once this returns, they can post nothing more."""
    run(oauth_clients.set_enabled, actor(), account, client_id, False)
    print(f"{client_id} is disabled.")


@app.command()
def enable(account: str, client_id: ClientId) -> None:
    """Take a client's tokens again, including those issued before it was disabled."""
    run(oauth_clients.set_enabled, actor(), account, client_id, True)
    print(f"{client_id} is enabled.")


@app.command()
def remove(account: str, client_id: ClientId) -> None:
    """Disable a client and forget it. Its messages stay."""
    if not run(oauth_clients.remove, actor(), account, client_id):
        raise oauth_clients.not_found(account, client_id)
    print(f"{client_id} is removed.")
