"""Finds messages for a person, and opens a mail's content."""

import re
from collections.abc import Sequence
from uuid import UUID

from msgspec import Struct, structs
from sqlalchemy import Connection

from outboxd.errors import Forbidden, NotFound, WrongState, invalid, require_text
from outboxd.mail.content import Content
from outboxd.mail.readable import readable
from outboxd.oncall import outcomes, source_rows
from outboxd.oncall.context import AdminContext
from outboxd.oncall.filters import normalize
from outboxd.oncall.outcomes import ListedMessage
from outboxd.store import audit
from outboxd.store.db import SEARCH, db_now, transaction
from outboxd.store.queue import deliveries
from outboxd.store.reports import messages, references
from outboxd.store.reports.message_filter import MessageFilter

MAX_MATCHES_NAMED = 10
KINDS_OF_ID = "ID, notification ID, Message-ID, provider's ID, idempotency key, request ID or trace ID"

# An address may hold an equals sign too, as in SRS0=x=y@example.com, but then it has several.
_PAIR = re.compile(r"""(?!mailto:|[^@=]*=[^@=]*=.*@)["']?[\w.-]+["']?\s*[=:]""")


class Results(Struct):
    messages: list[ListedMessage]
    next_cursor: str | None
    total: int | None  # On all pages, if it was asked for.
    filters: MessageFilter  # As they were understood.


def search(
    context: AdminContext, filters: MessageFilter, limit: int, cursor: str | None = None, with_total: bool = False
) -> Results:
    """Return a page of matching messages, newest first. `ids` may hold any reference that `explain` takes."""

    only = context.only_accounts

    @transaction(SEARCH)
    def read(connection: Connection) -> Results:
        exact = normalize(connection, context, filters, db_now(connection))
        if filters.ids is not None:
            found = references.find(connection, filters.ids, only).values()
            exact = structs.replace(exact, ids=[message_id for matches in found for message_id in matches])
        page, total = messages.search(connection, exact, limit, _cursor(cursor), only_accounts=only), None
        if with_total:
            total = messages.count(connection, exact, only) if cursor or page.next_cursor else len(page.messages)
        return Results(outcomes.with_outcomes(connection, page.messages), page.next_cursor, total, exact)

    return context.database.run(read)


def interpret(connection: Connection, typed: str, only_accounts: Sequence[str] | None = None) -> MessageFilter:
    """Return the filter that a search box's text means."""
    typed = require_text("search", typed)
    if references.find(connection, [typed], only_accounts)[typed]:
        return MessageFilter(ids=[typed])
    source_rows.raise_if_in_table(connection, typed, only_accounts)
    if not references.is_message_id_header(typed):
        if _PAIR.match(typed):
            return MessageFilter(metadata=[typed])
        if "@" in typed:
            return MessageFilter(recipient=typed)
    if re.fullmatch(r"([\w-]+\.)+[^\W\d_]{2,}", typed):
        return MessageFilter(recipient=f"@{typed}")
    raise NotFound(
        f"No message has that {KINDS_OF_ID}. You can also search for an address (ada@example.com), "
        "a domain (@example.com) or metadata (order=1042)."
    )


def one_message(connection: Connection, reference: str, only_accounts: Sequence[str] | None = None) -> str:
    """Return the ID of the only message that the reference can mean."""
    found = references.find(connection, [require_text("ID", reference)], only_accounts).popitem()[1]
    if not found:
        source_rows.raise_if_in_table(connection, reference, only_accounts)
        raise NotFound(f"No message has that {KINDS_OF_ID}.")
    if len(found) > 1:
        named = ", ".join(found[:MAX_MATCHES_NAMED])
        raise WrongState(
            f"That fits {len(found):,} messages. Give it to `outboxd list` to see them, or name one by its ID: {named}"
        )
    return found[0]


def open_content(connection: Connection, actor: str, reference: str, reason: str) -> Content:
    """Return a mail's content, and record in the audit trail who opened it."""
    message = messages.view(connection, one_message(connection, reference))
    if message.sensitive:
        raise Forbidden("This message is sensitive, so its content is shown to nobody.")
    if (content := messages.content(connection, message.id)) is None:
        raise NotFound("This message's content has been erased.")
    reason = require_text("reason", reason)
    deliveries.lock_messages(connection, [message.id])  # So that a double click is one view.
    if not audit.was_just_recorded(connection, actor, "content.view", reason, message.id):
        audit.record(connection, actor, "content.view", reason, message_ids=[message.id])
    return readable(content)


def _cursor(given: str | None) -> str | None:
    try:
        return str(UUID(given)) if given else None
    except ValueError:
        raise invalid("cursor", "must be the next_cursor of the page before") from None
