"""`outboxd operators`."""

from typing import Annotated

import typer

from outboxd.services import operators
from outboxd.store.identity.operators import Role, list_all
from outboxd_cli.connecting import actor, run
from outboxd_cli.options import Name
from outboxd_cli.terminal import AsJson, show, show_table

app = typer.Typer(
    no_args_is_help=True, help="Operator keys, for the console and the admin API. Make one for each person."
)

_ROLES = (
    "A viewer reads. An operator also acts, and may open a mail's content. "
    "An admin also manages accounts, keys and webhook endpoints."
)


@app.command()
def create(
    name: Name,
    role: Annotated[Role, typer.Option(help=_ROLES)],
    account: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Limit a viewer to this account. Repeat it for several.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Create a key. It is stored hashed, and shown once."""
    new = run(operators.create, actor(), name, role, account or [])
    show(new, as_json, f"Name: {name}\nRole: {role}\nKey:  {new.key}\nSave the key now. It cannot be shown again.")


@app.command("list")
def list_operators(as_json: AsJson = False) -> None:
    """List the viewers, operators and admins."""
    columns = {"Name": "name", "Role": "role", "Only accounts": "accounts"}
    show_table(run(list_all), as_json, columns | {"Created": "created_at", "Revoked": "revoked_at"})


@app.command()
def revoke(name: Name) -> None:
    """Revoke a key, and end its console sessions."""
    run(operators.revoke, actor(), name)
    print(f"The key of {name} is revoked.")
