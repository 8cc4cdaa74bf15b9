"""Routes that read, cancel and erase a client's messages."""

from collections.abc import Mapping
from typing import Annotated
from uuid import UUID

from fastapi import APIRouter, Path, Query, Request, Response
from pydantic import AwareDatetime, StringConstraints

from outboxd.delivery.model import RecipientState, State
from outboxd.errors import NotFound, invalid
from outboxd.intake import idempotency
from outboxd.intake.model import Receipt
from outboxd.mail.request_fields import StreamName
from outboxd.mail.validation import MailboxField, field_path
from outboxd.services import cancel, history
from outboxd.store.reports.message_filter import MessageFilter
from outboxd.store.reports.messages import MessagePage, MessageView
from outboxd_api.http.responses import json_response
from outboxd_api.public import openapi
from outboxd_api.public.dependencies import AnyAuth, ApiKeyAuth, SharedDatabase

router = APIRouter(tags=["History"])

MessageId = Annotated[str, Path(alias="id", json_schema_extra={"format": "uuid"})]
MetadataPair = Annotated[str, StringConstraints(pattern=r"^[^:\x00]+:[^\x00]*$")]


@router.get("/v1/messages", responses=openapi.answer(MessagePage, "Newest first.") | openapi.problems(403, 422))
async def list_messages(
    request: Request,
    principal: ApiKeyAuth,
    database: SharedDatabase,
    state: Annotated[list[State], Query(default_factory=list, description="Repeat it for several.")],
    recipient_state: Annotated[list[RecipientState], Query(default_factory=list, description="Of a recipient.")],
    metadata: Annotated[list[MetadataPair], Query(default_factory=list, description="`name:value`. Repeatable.")],
    recipient: Annotated[MailboxField | None, Query()] = None,
    stream: Annotated[StreamName, Query()] = None,
    since: Annotated[AwareDatetime | None, Query(description="Accepted at or after this time.")] = None,
    until: Annotated[AwareDatetime | None, Query(description="Accepted before this time.")] = None,
    limit: Annotated[int, Query(ge=1, le=500)] = 50,
    cursor: Annotated[UUID | None, Query(description="The `next_cursor` of the page before.")] = None,
) -> Response:
    """This client's messages."""
    known = ("state", "recipient_state", "metadata", "recipient", "stream", "since", "until", "limit", "cursor")
    _refuse_unknown(request.query_params, *known)
    filters = MessageFilter(
        state=list(state),
        recipient_state=list(recipient_state),
        recipient=recipient.address if recipient else None,
        stream=stream,
        metadata=dict(pair.split(":", 1) for pair in metadata),
        since=since.isoformat() if since else None,
        until=until.isoformat() if until else None,
    )
    after = str(cursor) if cursor else None
    return json_response(await database.run(history.list_messages, principal.secret_hash, filters, limit, after))


@router.get("/v1/messages/{id}", responses=openapi.answer(MessageView, "The message.") | openapi.problems(403, 404))
async def get_message(principal: ApiKeyAuth, message_id: MessageId, database: SharedDatabase) -> Response:
    """The present state of a message and of each recipient, with its last 100 attempts. Content is never returned."""
    return json_response(await database.run(history.get_message, principal.secret_hash, _parse_id(message_id)))


@router.post(
    "/v1/messages/{id}/cancel",
    responses=openapi.answer(MessageView, "The message, now cancelled.") | openapi.problems(403, 404, 409),
)
async def cancel_message(principal: ApiKeyAuth, message_id: MessageId, database: SharedDatabase) -> Response:
    """Stops a message that is queued, retrying or held. It is safe to repeat."""
    return json_response(await database.run(cancel.cancel, principal.secret_hash, _parse_id(message_id)))


@router.delete("/v1/messages/{id}", status_code=204, responses=openapi.problems(403, 404, 409))
async def delete_message(principal: ApiKeyAuth, message_id: MessageId, database: SharedDatabase) -> Response:
    """Cancels the message if it is unfinished, and erases its content. Its receipt and history stay."""
    await database.run(cancel.erase, principal.secret_hash, _parse_id(message_id))
    return Response(status_code=204)


@router.get(
    "/v1/receipts/{key}", responses=openapi.answer(Receipt, "The receipt.") | openapi.problems(400, 403, 404, 409)
)
async def get_receipt(
    principal: AnyAuth, key: Annotated[str, Path(json_schema_extra=openapi.KEY_SCHEMA)], database: SharedDatabase
) -> Response:
    """The receipt of an idempotency key. A 404 is not final: a request with this key may still be accepted."""
    return json_response(await database.run(history.get_receipt, principal.secret_hash, idempotency.parse_key(key)))


def _refuse_unknown(query: Mapping[str, str], *known: str) -> None:
    """Refuse a misspelt filter, which would otherwise select more than was meant."""
    for name in query.keys() - known:
        raise invalid(field_path([name]), "is not a known parameter")


def _parse_id(message_id: str) -> str:
    try:
        return str(UUID(message_id))
    except ValueError:
        raise NotFound("No such message.") from None
