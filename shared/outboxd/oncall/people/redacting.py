"""Rewrites the rows that hold a person, table by table."""

from collections.abc import Callable, Iterable
from functools import partial

from sqlalchemy import Connection

from outboxd.errors import DatabaseBusy
from outboxd.mail.redaction import Redaction
from outboxd.oncall.people.survey import Survey, holds
from outboxd.runtime.chunks import chunks
from outboxd.runtime.ids import new_id
from outboxd.store.people import places, rewrite, search
from outboxd.store.people.places import Place
from outboxd.store.people.search import Row

CHUNK = 500
TRIES = 20  # A worker may change a row between our read and our write.


def count(connection: Connection, searched: Iterable[Place], found: Survey) -> int:
    """Return how many rows would be rewritten."""
    return sum(len(_changes(place, _search(connection, place, found), found)) for place in searched)


def redact_history(connection: Connection, found: Survey) -> None:
    """Rewrite the rows of the survey's messages, which must be locked."""
    for chunk in chunks(sorted(found.named | found.quoting), CHUNK):
        for place in (*places.ASKED_FOR, *places.HAPPENED):
            _redact(connection, place, found, partial(search.rows_of_messages, connection, place, chunk))


def redact_others(connection: Connection, found: Survey) -> list[tuple[str, Row]]:
    """Rewrite every other row, and return those rows with their tables' names."""
    return [
        (place.table, row)
        for place in places.OTHERS
        for row in _redact(connection, place, found, partial(_search, connection, place, found))
    ]


def _search(connection: Connection, place: Place, found: Survey) -> list[Row]:
    return search.rows(connection, place, found.person, found.account_id, found.named)


def _redact(connection: Connection, place: Place, found: Survey, read: Callable[[], list[Row]]) -> list[Row]:
    first_read = None
    for _ in range(TRIES):
        changes = _changes(place, rows := read(), found)
        first_read = first_read or [row for row in rows if row.version in changes]
        written = [rewrite.redact(connection, place.table, dict(chunk)) for chunk in chunks(changes.items(), CHUNK)]
        if sum(written) == len(changes):
            return first_read
    raise DatabaseBusy(f"rows of {place.table} keep changing")


def _changes(place: Place, rows: list[Row], found: Survey) -> dict[str, dict[str, str]]:
    """Return the new values, by row version and column."""
    changes, salt = {}, new_id()
    for row in rows:
        is_theirs = row.message_id in found.named if row.message_id else row.of_messages
        if is_theirs or holds(place, row, found.person):
            redaction = Redaction(found.person, row.message_id or salt, is_theirs)
            if new := {name: text for name, old in row.values.items() if (text := redaction.of(name, old)) != old}:
                changes[row.version] = new
    return changes
