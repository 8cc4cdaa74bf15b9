"""The table of commands. Each is imported only when it is called, so none pays for another's libraries."""

import gc
import importlib
import sys
from typing import Annotated

import typer

from outboxd.errors import DatabaseError, OutboxdError
from outboxd.oncall.formatting import visible

# Name: (module, attribute), where the attribute is a function or a group of commands.
COMMANDS = {
    "dev": ("dev", "dev"),
    "migrate": ("processes", "migrate"),
    "api": ("processes", "api"),
    "smtp": ("processes", "smtp"),
    "worker": ("processes", "worker"),
    "jobs": ("processes", "jobs"),
    "admin": ("admin", "admin"),
    "status": ("status", "status"),
    "stats": ("stats", "show_stats"),
    "list": ("messages", "list_messages"),
    "explain": ("messages", "explain_message"),
    "replay": ("actions", "replay"),
    "cancel": ("actions", "cancel"),
    "resolve": ("actions", "resolve"),
    "runs": ("history", "list_runs"),
    "pause": ("pauses", "pause"),
    "resume": ("pauses", "resume"),
    "audit": ("history", "audit"),
    "doctor": ("doctor", "run_doctor"),
    "operators": ("operators", "app"),
    "sessions": ("sessions", "app"),
    "accounts": ("accounts", "app"),
    "streams": ("streams", "app"),
    "keys": ("keys", "app"),
    "oauth-clients": ("oauth_clients", "app"),
    "sources": ("sources", "app"),
    "webhooks": ("webhooks", "app"),
    "suppressions": ("suppressions", "app"),
    "erase": ("people", "erase"),
    "export": ("people", "export"),
    "prune": ("prune", "prune"),
}


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"outboxd {version('outboxd')}")
        raise typer.Exit


def build(names: list[str]) -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

    @app.callback()
    def outboxd(
        _: Annotated[
            bool, typer.Option("--version", is_eager=True, callback=_show_version, help="Show the version.")
        ] = False,
    ) -> None:
        """Email that is safe to retry. Settings come from outboxd.toml and OUTBOXD_* variables."""

    for name in names:
        module, attribute = COMMANDS[name]
        command = getattr(importlib.import_module(f"outboxd_cli.{module}"), attribute)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def main() -> None:
    called = [name for name in sys.argv[1:2] if name in COMMANDS]
    # Imports make no garbage, and walking their objects, now and again at exit, is a third of a short command's time.
    gc.disable()
    app = build(called or list(COMMANDS))
    gc.freeze()
    gc.enable()
    try:
        app(prog_name="outboxd")
    except DatabaseError as error:
        sys.exit(f"{error} Check database_url and the server: {visible(error.cause)}")
    except OutboxdError as error:
        sys.exit("\n".join(map(visible, str(error).split("\n"))))
