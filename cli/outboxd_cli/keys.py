"""`outboxd keys`."""

from typing import Annotated
from uuid import UUID

import typer

from outboxd.oncall.filters import parse_expiry
from outboxd.services import keys
from outboxd.store.db import db_now
from outboxd.store.identity import credentials
from outboxd_cli.connecting import actor, run
from outboxd_cli.options import plain_name
from outboxd_cli.terminal import AsJson, show, show_table

app = typer.Typer(no_args_is_help=True, help="API keys. They are stored hashed, and shown once.")


@app.command()
def create(
    account: str,
    client: Annotated[
        str, typer.Option(metavar="NAME", parser=plain_name, help="The application. Its API keys share their messages.")
    ] = "default",
    send_only: Annotated[
        bool, typer.Option("--send-only", help="It cannot read, cancel or erase mail, or touch suppressions.")
    ] = False,
    expires: Annotated[str | None, typer.Option(metavar="WHEN", help="A span such as 90d, or a time.")] = None,
    as_json: AsJson = False,
) -> None:
    """Create a key. To rotate, create a second for the same client, deploy it, and revoke the first."""
    expires_at = None if expires is None else parse_expiry(expires, run(db_now))
    key = run(keys.create, actor(), account, client, send_only, expires_at)
    show(key, as_json, f"ID:  {key.id}\nKey: {key.key}\nSave the key now. It cannot be shown again.")


@app.command("list")
def list_keys(account: Annotated[str | None, typer.Argument()] = None, as_json: AsJson = False) -> None:
    """List the keys, of one account or of all."""
    columns = {"ID": "id", "Account": "account", "Client": "client", "Name": "name", "Send only": "send_only"}
    columns |= {"Created": "created_at", "Expires": "expires_at", "Revoked": "revoked_at"}
    show_table(run(credentials.list_keys, account), as_json, columns)


@app.command()
def revoke(key_id: Annotated[UUID, typer.Argument(metavar="ID")]) -> None:
    """Revoke a key and the browser tokens minted from it. Once this returns, they can post nothing more."""
    run(keys.revoke, actor(), str(key_id))
    print(f"Key {key_id} is revoked.")
