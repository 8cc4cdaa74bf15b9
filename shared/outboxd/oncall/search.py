"""Finds messages and audit entries for a person, and opens a mail's content."""

from uuid import UUID

from msgspec import structs
from sqlalchemy import Connection

from outboxd.errors import Forbidden, NotFound, WrongState, invalid, require_text
from outboxd.mail.content import Content
from outboxd.oncall.context import AdminContext
from outboxd.oncall.filters import normalize, parse_time
from outboxd.store import audit
from outboxd.store.db import SEARCH, db_now, transaction
from outboxd.store.reports import messages, references
from outboxd.store.reports.message_filter import MessageFilter
from outboxd.store.reports.messages import MessagePage

MAX_MATCHES_NAMED = 10


def search(context: AdminContext, filters: MessageFilter, limit: int, cursor: str | None = None) -> MessagePage:
    """Return a page of matching messages, newest first. `ids` may hold any reference that `explain` takes."""

    @transaction(SEARCH)
    def read(connection: Connection) -> MessagePage:
        exact = normalize(connection, context, filters, db_now(connection))
        if filters.ids is not None:
            found = references.find(connection, filters.ids).values()
            exact = structs.replace(exact, ids=[message_id for matches in found for message_id in matches])
        return messages.search(connection, exact, limit, _cursor(cursor))

    return context.database.run(read)


def one_message(connection: Connection, reference: str) -> str:
    """Return the ID of the only message that the reference can mean."""
    found = references.find(connection, [require_text("ID", reference)]).popitem()[1]
    if not found:
        raise NotFound("No message has that ID, notification ID, Message-ID, provider's ID or idempotency key.")
    if len(found) > 1:
        named = ", ".join(found[:MAX_MATCHES_NAMED])
        raise WrongState(f"That fits {len(found):,} messages. Name one by its ID: {named}")
    return found[0]


def audit_trail(
    context: AdminContext,
    limit: int,
    message: str | None = None,
    actor: str | None = None,
    action: str | None = None,
    since: str | None = None,
    before_id: int | None = None,
) -> list[audit.Entry]:
    @transaction(SEARCH)
    def read(connection: Connection) -> list[audit.Entry]:
        return audit.search(
            connection,
            limit,
            message_id=one_message(connection, message) if message else None,
            actor=require_text("actor", actor) if actor else None,
            action=require_text("action", action) if action else None,
            since=parse_time("since", since, db_now(connection)) if since else None,
            before_id=before_id,
        )

    return context.database.run(read)


def open_content(connection: Connection, actor: str, reference: str, reason: str) -> Content:
    """Return a mail's content, and record in the audit trail who opened it."""
    message = messages.view(connection, one_message(connection, reference))
    if message.sensitive:
        raise Forbidden("This message is sensitive, so its content is shown to nobody.")
    if (content := messages.content(connection, message.id)) is None:
        raise NotFound("This message's content has been erased.")
    audit.record(connection, actor, "content.view", require_text("reason", reason), message_ids=[message.id])
    return content


def _cursor(given: str | None) -> str | None:
    try:
        return str(UUID(given)) if given else None
    except ValueError:
        raise invalid("cursor", "must be the next_cursor of the page before") from None
