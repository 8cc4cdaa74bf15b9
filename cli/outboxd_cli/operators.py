"""`outboxd operators`."""

from typing import Annotated

import typer

from outboxd.services import operators
from outboxd.store.identity.operators import Role, list_all
from outboxd_cli.connecting import actor, open_database
from outboxd_cli.options import plain_name
from outboxd_cli.terminal import AsJson, print_json, print_table

app = typer.Typer(no_args_is_help=True, help="Keys to the console and the admin API, one for each person.")

Name = Annotated[str, typer.Argument(metavar="NAME", parser=plain_name)]


@app.command()
def create(
    name: Name,
    role: Annotated[Role, typer.Option(help="A viewer reads. An operator also acts, and may open a mail's content.")],
    as_json: AsJson = False,
) -> None:
    """Create a key. It is stored hashed, and shown once."""
    with open_database() as database:
        created = database.run(operators.create, actor(), name, role)
    if as_json:
        print_json(created)
    else:
        print(f"Name: {created.name}\nRole: {created.role}\nKey:  {created.key}")
        print("Save the key now. It cannot be shown again.")


@app.command("list")
def list_operators(as_json: AsJson = False) -> None:
    """List the viewers and operators."""
    with open_database() as database:
        found = database.run(list_all)
    if as_json:
        print_json(found)
    else:
        print_table(
            ["Name", "Role", "Created", "Revoked"], [[o.name, o.role, o.created_at, o.revoked_at] for o in found]
        )


@app.command()
def revoke(name: Name) -> None:
    """Revoke a key, and end its console sessions."""
    with open_database() as database:
        database.run(operators.revoke, actor(), name)
    print(f"The key of {name} is revoked.")
