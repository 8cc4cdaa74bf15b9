"""Reading: lists of messages, the audit trail, and a mail's content."""

from uuid import UUID

from msgspec import Struct, structs
from sqlalchemy import Connection

from outboxd.errors import Forbidden, NotFound, WrongState
from outboxd.mail.content import Content
from outboxd.oncall.context import AdminContext
from outboxd.oncall.filters import Filters, invalid, parse_time, require_text, select
from outboxd.store import audit
from outboxd.store.db.modes import SEARCH
from outboxd.store.queue import deliveries
from outboxd.store.reports import messages, references
from outboxd.store.reports.messages import MessageSummary

MAX_MATCHES_NAMED = 10


class Page(Struct):
    messages: list[MessageSummary]
    next_cursor: str | None


def search(context: AdminContext, filters: Filters, limit: int, cursor: str | None = None) -> Page:
    """Newest first."""

    def read(connection: Connection) -> list[MessageSummary]:
        selection = select(connection, context, filters, deliveries.now(connection))
        if filters.ids is not None:
            found = references.find(connection, filters.ids).values()
            selection = structs.replace(selection, ids=[message_id for matches in found for message_id in matches])
        return messages.search(connection, structs.replace(selection, before_id=_cursor(cursor)), limit + 1)

    found = context.database.run(read, mode=SEARCH)
    return Page(found[:limit], found[limit - 1].id if len(found) > limit else None)


def one_message(connection: Connection, reference: str) -> str:
    """The ID of the only message that the reference can mean."""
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
    *,
    message: str | None = None,
    actor: str | None = None,
    action: str | None = None,
    since: str | None = None,
    before_id: int | None = None,
) -> list[audit.Entry]:
    def read(connection: Connection) -> list[audit.Entry]:
        return audit.search(
            connection,
            limit,
            message_id=one_message(connection, message) if message else None,
            actor=require_text("actor", actor) if actor else None,
            action=require_text("action", action) if action else None,
            since=parse_time("since", since, deliveries.now(connection)) if since else None,
            before_id=before_id,
        )

    return context.database.run(read, mode=SEARCH)


def open_content(context: AdminContext, reference: str, reason: str) -> Content:
    """Returns only once the audit entry is committed."""

    def read(connection: Connection) -> Content:
        message = messages.view(connection, one_message(connection, reference))
        if message.sensitive:
            raise Forbidden("This message is sensitive, so its content is shown to nobody.")
        if (content := messages.content(connection, message.id)) is None:
            raise NotFound("This message's content has been erased.")
        why = require_text("reason", reason)
        audit.record(connection, context.actor, "content.view", reason=why, message_ids=[message.id])
        return content

    return context.database.run(read)


def _cursor(given: str | None) -> str | None:
    try:
        return str(UUID(given)) if given else None
    except ValueError:
        raise invalid("cursor", "must be the next_cursor of the page before") from None
