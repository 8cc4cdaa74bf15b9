"""How a command reaches the database, and who it says is acting."""

import contextlib
import getpass
import os
import socket
from collections.abc import Callable, Iterator

from sqlalchemy import Connection

from outboxd.config.settings import load_settings
from outboxd.oncall.context import AdminContext
from outboxd.store.db import schema
from outboxd.store.db.engine import Arguments, Database, Returned


def run(work: Callable[[Connection, *Arguments], Returned], *arguments: *Arguments) -> Returned:
    """Connect, call `work` in one transaction, and disconnect."""
    with admin_context() as context:
        return context.database.run(work, *arguments)


@contextlib.contextmanager
def admin_context() -> Iterator[AdminContext]:
    settings = load_settings()
    with Database(settings.database_url, prepared_statements=False) as database:
        database.run(schema.require_current)
        yield AdminContext(database, settings.providers, actor(), allowlist=settings.allow_recipients)


def actor() -> str:
    """Return the name for the audit trail. Where people share a login or a container, each can set OUTBOXD_ACTOR."""
    if named := os.environ.get("OUTBOXD_ACTOR"):
        return named
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # A container's user often has no name.
        user = f"uid-{os.getuid()}"
    return f"{user}@{socket.gethostname()}"
