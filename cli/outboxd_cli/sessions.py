"""`outboxd sessions`."""

from typing import Annotated

import typer

from outboxd.oncall.formatting import counted
from outboxd.services import sso
from outboxd.store.identity.sso_sessions import list_all
from outboxd_cli.connecting import actor, run
from outboxd_cli.terminal import AsJson, say, show_table

app = typer.Typer(no_args_is_help=True, help="Console sessions from single sign-on. For keys, see `operators`.")


@app.command("list")
def list_sessions(as_json: AsJson = False) -> None:
    """List who is signed in."""
    columns = {"Name": "name", "Subject": "subject", "Signed in": "created_at", "Ends": "expires_at"}
    show_table(run(list_all), as_json, columns | {"Groups": "groups"})


@app.command()
def revoke(name: Annotated[str, typer.Argument(help="The person's name or subject.")]) -> None:
    """End a person's sessions. To keep them out, first take them out of their groups at the issuer."""
    count = run(sso.revoke_sessions, actor(), name)
    say(f"Ended {counted(count, 'session')} of {name}.")
