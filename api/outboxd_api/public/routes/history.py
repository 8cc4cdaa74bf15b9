"""What became of a caller's messages, and taking them back."""

from typing import Annotated
from uuid import UUID

from fastapi import APIRouter, Path, Query, Response
from msgspec import Struct
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, StringConstraints
from sqlalchemy import Connection

from outboxd.delivery.model import State
from outboxd.errors import NotFound
from outboxd.intake import idempotency
from outboxd.intake.model import Receipt
from outboxd.mail.validation import MailboxField
from outboxd.services import cancel
from outboxd.store.db.modes import SEARCH
from outboxd.store.identity import credentials
from outboxd.store.intake import receipts
from outboxd.store.reports import messages
from outboxd.store.reports.messages import MessageSummary, MessageView, Selection
from outboxd_api.http.responses import json_response
from outboxd_api.public import openapi
from outboxd_api.public.dependencies import AnyAuth, ApiKeyAuth, SharedDatabase

router = APIRouter(tags=["History"])

MessageId = Annotated[str, Path(alias="id", json_schema_extra={"format": "uuid"})]
MetadataPair = Annotated[str, StringConstraints(pattern=r"^[^:\x00]+:[^\x00]*$")]


class HistoryQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    state: list[State] = Field([], description="Repeat it for several.")
    recipient: MailboxField | None = None
    metadata: list[MetadataPair] = Field([], description="`name:value`. Repeat it to require several.")
    since: AwareDatetime | None = Field(None, description="Accepted at or after this time.")
    until: AwareDatetime | None = Field(None, description="Accepted before this time.")
    limit: int = Field(50, ge=1, le=500)
    cursor: UUID | None = Field(None, description="The `next_cursor` of the page before.")

    def selection(self, scope_id: int) -> Selection:
        return Selection(
            scope_id=scope_id,
            states=self.state,
            recipient=self.recipient.address if self.recipient else None,
            metadata=dict(pair.split(":", 1) for pair in self.metadata) or None,
            since=self.since,
            until=self.until,
            before_id=str(self.cursor) if self.cursor else None,
        )


class MessagePage(Struct):
    messages: list[MessageSummary]
    next_cursor: str | None


@router.get("/v1/messages", responses=openapi.answer(MessagePage, "Newest first.") | openapi.problems(403, 422))
async def list_messages(
    principal: ApiKeyAuth, query: Annotated[HistoryQuery, Query()], database: SharedDatabase
) -> Response:
    """This client's messages."""

    def read(connection: Connection) -> list[MessageSummary]:
        scope_id = credentials.authenticate(connection, principal.secret_hash).scope_id
        return messages.search(connection, query.selection(scope_id), query.limit + 1)

    found = await database.run(read, mode=SEARCH)
    page = found[: query.limit]
    return json_response(MessagePage(page, page[-1].id if len(found) > len(page) else None))


@router.get("/v1/messages/{id}", responses=openapi.answer(MessageView, "The message.") | openapi.problems(403, 404))
async def get_message(principal: ApiKeyAuth, message_id: MessageId, database: SharedDatabase) -> Response:
    """The present state of a message and of each recipient, with its last 100 attempts. Content is never returned."""

    def read(connection: Connection) -> MessageView:
        scope_id = credentials.authenticate(connection, principal.secret_hash).scope_id
        return messages.view(connection, _canonical(message_id), scope_id)

    return json_response(await database.run(read))


@router.post(
    "/v1/messages/{id}/cancel",
    responses=openapi.answer(MessageView, "The message, now cancelled.") | openapi.problems(403, 404, 409),
)
async def cancel_message(principal: ApiKeyAuth, message_id: MessageId, database: SharedDatabase) -> Response:
    """Stops a message that is queued, retrying or held. It is safe to repeat."""

    def cancel_and_read(connection: Connection) -> MessageView:
        cancel.cancel(connection, credentials.authorize(connection, principal.secret_hash), _canonical(message_id))
        return messages.view(connection, _canonical(message_id))

    return json_response(await database.run(cancel_and_read))


@router.delete("/v1/messages/{id}", status_code=204, responses=openapi.problems(403, 404, 409))
async def delete_message(principal: ApiKeyAuth, message_id: MessageId, database: SharedDatabase) -> Response:
    """Cancels the message if it is unfinished, and erases its content. Its receipt and history stay."""

    def erase(connection: Connection) -> None:
        cancel.erase(connection, credentials.authorize(connection, principal.secret_hash), _canonical(message_id))

    await database.run(erase)
    return Response(status_code=204)


@router.get(
    "/v1/receipts/{key}", responses=openapi.answer(Receipt, "The receipt.") | openapi.problems(400, 403, 404, 409)
)
async def get_receipt(
    principal: AnyAuth, key: Annotated[str, Path(json_schema_extra=openapi.KEY_SCHEMA)], database: SharedDatabase
) -> Response:
    """The receipt of an idempotency key. A 404 does not mean "not sent": an attempt may yet commit."""

    def read(connection: Connection) -> Receipt:
        return receipts.look_up(connection, credentials.authenticate(connection, principal.secret_hash), parsed)

    parsed = idempotency.parse_key(key)
    return json_response(await database.run(read))


def _canonical(message_id: str) -> str:
    try:
        return str(UUID(message_id))
    except ValueError:
        raise NotFound("No such message.") from None
