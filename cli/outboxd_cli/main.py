"""The table of commands. Each is imported only when it is called, so none pays for another's libraries."""

import importlib
import sys

import typer

from outboxd.errors import DatabaseTrouble, OutboxdError

# Name: (module, attribute), where the attribute is a function or a group of commands.
COMMANDS = {
    "dev": ("dev", "dev"),
    "migrate": ("processes", "migrate"),
    "api": ("processes", "api"),
    "worker": ("processes", "worker"),
    "jobs": ("processes", "jobs"),
    "accounts": ("accounts", "app"),
    "keys": ("keys", "app"),
    "webhooks": ("webhooks", "app"),
    "suppressions": ("suppressions", "app"),
    "prune": ("prune", "prune"),
}


def build(names: list[str]) -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

    @app.callback()
    def outboxd() -> None:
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
    try:
        build(called or list(COMMANDS))(prog_name="outboxd")
    except DatabaseTrouble as error:
        sys.exit(f"{error} Check database_url and the server: {error.cause}")
    except OutboxdError as error:
        sys.exit(str(error))
