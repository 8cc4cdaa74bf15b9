"""How a command reaches the database, and who it says is acting."""

import contextlib
import getpass
import os
import socket
from collections.abc import Iterator

from outboxd.config.settings import load_settings
from outboxd.oncall.context import AdminContext
from outboxd.store.db import schema
from outboxd.store.db.engine import Database


@contextlib.contextmanager
def open_database() -> Iterator[Database]:
    with admin_context() as context:
        yield context.database


@contextlib.contextmanager
def admin_context() -> Iterator[AdminContext]:
    settings = load_settings()
    with Database(settings.database_url, prepared_statements=False) as database:
        database.run(schema.require_current)
        yield AdminContext(database, settings.providers, actor())


def actor() -> str:
    """Return the name for the audit trail. Where people share a login or a container, each can set OUTBOXD_ACTOR."""
    if named := os.environ.get("OUTBOXD_ACTOR"):
        return named
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # A container's user often has no name.
        user = f"uid-{os.getuid()}"
    return f"{user}@{socket.gethostname()}"
