"""`outboxd keys`."""

from typing import Annotated
from uuid import UUID

import typer
from sqlalchemy import Connection

from outboxd.store import audit
from outboxd.store.identity import accounts, credentials
from outboxd.store.identity.credentials import NewApiKey
from outboxd_cli.connecting import actor, open_database
from outboxd_cli.options import plain_name
from outboxd_cli.terminal import AsJson, print_json, print_table

app = typer.Typer(no_args_is_help=True, help="API keys. They are stored hashed, and shown once.")


@app.command()
def create(
    account: str,
    client: Annotated[
        str, typer.Option(metavar="NAME", parser=plain_name, help="The application. Its keys share one scope.")
    ] = "default",
    as_json: AsJson = False,
) -> None:
    """Create a key. To rotate, create a second for the same client, deploy it, and revoke the first."""

    def create_key(connection: Connection) -> NewApiKey:
        key = credentials.create_key(connection, accounts.get_by_name(connection, account).id, client)
        audit.record(connection, actor(), "key.create", detail={"account": account, "client": client, "key_id": key.id})
        return key

    with open_database() as database:
        key = database.run(create_key)
    if as_json:
        print_json(key)
    else:
        print(f"ID:  {key.id}\nKey: {key.key}\nSave the key now. It cannot be shown again.")


@app.command("list")
def list_keys(account: Annotated[str | None, typer.Argument()] = None, as_json: AsJson = False) -> None:
    """List the keys, of one account or of all."""
    with open_database() as database:
        keys = database.run(credentials.keys, account)
    if as_json:
        print_json(keys)
    else:
        rows = [[key.id, key.account, key.client, key.created_at, key.revoked_at] for key in keys]
        print_table(["ID", "Account", "Client", "Created", "Revoked"], rows)


@app.command()
def revoke(key_id: Annotated[UUID, typer.Argument(metavar="ID")]) -> None:
    """Revoke a key and the browser tokens minted from it. Once this returns, nothing more commits under them."""

    def revoke_key(connection: Connection) -> None:
        credentials.revoke(connection, str(key_id))
        audit.record(connection, actor(), "key.revoke", detail={"key_id": key_id})

    with open_database() as database:
        database.run(revoke_key)
    print(f"Key {key_id} is revoked.")
