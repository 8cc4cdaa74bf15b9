"""The check that `outboxd doctor` makes of one-click unsubscribe."""

import contextlib
from collections.abc import Iterator

from sqlalchemy import Connection

from outboxd.auth.unsubscribe_tokens import PATH
from outboxd.errors import DatabaseError, SchemaBehind
from outboxd.intake.unsubscribe_links import SET_PUBLIC_URL
from outboxd.oncall.doctor import Finding
from outboxd.oncall.formatting import counted
from outboxd.store.db import Database, schema
from outboxd.store.identity import streams

MAX_NAMED = 5


def check_links(database: Database, public_url: str | None) -> Iterator[Finding]:
    with contextlib.suppress(DatabaseError, SchemaBehind):  # The database's own check reports these.
        if names := database.run(_streams_with_links):
            yield _finding(names, public_url)


def _streams_with_links(connection: Connection) -> list[str]:
    schema.require_current(connection)
    return [f"{stream.account}/{stream.name}" for stream in streams.list_all(connection) if stream.unsubscribe]


def _finding(names: list[str], public_url: str | None) -> Finding:
    if not public_url:
        text = f"These settings have no public_url. Without it, mail is refused for {counted(len(names), 'stream')}"
        return Finding("unsubscribe", "error", f"{text}: {', '.join(names[:MAX_NAMED])}.", SET_PUBLIC_URL)
    if public_url.startswith("http:"):
        return Finding(
            "unsubscribe", "warning", "public_url is on this machine, so nobody else can unsubscribe.", SET_PUBLIC_URL
        )
    return Finding("unsubscribe", "ok", f"Links start with {public_url}{PATH}/.")
