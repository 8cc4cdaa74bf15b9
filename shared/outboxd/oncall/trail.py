"""Searches the audit trail by what a person typed."""

import re

from msgspec import Struct
from sqlalchemy import Connection

from outboxd.errors import invalid, require_text
from outboxd.oncall.filters import parse_time
from outboxd.oncall.search import one_message
from outboxd.store import audit
from outboxd.store.db import SEARCH, db_now, transaction
from outboxd.store.reports import references

_PAST_ENDING = re.compile(r"((?<=l)led|ed|ing|s)$")


class AuditFilter(Struct, frozen=True, kw_only=True):
    message: str | None = None
    about: str | None = None  # Any ID of a message, or else a part of the reason or the details.
    actor: str | None = None
    action: str | None = None
    since: str | None = None
    before_id: int | None = None


@transaction(SEARCH)
def search(connection: Connection, wanted: AuditFilter, limit: int) -> list[audit.Entry]:
    """Return entries, newest first."""
    message_ids = [one_message(connection, wanted.message)] if wanted.message else None
    words = require_text("about", wanted.about) if wanted.about else None
    if words and not message_ids and (named := references.find(connection, [words])[words]):
        message_ids, words = named, None
    action = _action_pattern(wanted.action) if wanted.action else None
    if action and not message_ids and action in audit.OF_EVERY_MESSAGE:
        raise invalid("action", f"{action} entries are listed for one message at a time, so name a message too")
    return audit.search(
        connection,
        limit,
        message_ids=message_ids,
        words=words and re.sub(r"\s*=\s*", "=", words),
        actor=require_text("actor", wanted.actor) if wanted.actor else None,
        action=action,
        since=parse_time("since", wanted.since, db_now(connection)) if wanted.since else None,
        before_id=wanted.before_id,
    )


def _action_pattern(given: str) -> str:
    """Return a LIKE pattern, so that "Paused" and "provider pause" both find provider.pause."""
    words = re.findall(r"[^\W_]+", require_text("action", given).lower())
    if not words:
        raise invalid("action", "must be a word such as pause, replay or erase")
    return "%".join(_PAST_ENDING.sub("", word) if len(word) > 4 else word for word in words)
