"""The addresses that an account no longer mails. All of its clients share the list."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response
from msgspec import Struct
from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import Connection

from outboxd.mail.strict_json import parse_json
from outboxd.mail.validation import MailboxField, OneLine, RequestBody, validate
from outboxd.store import suppressions
from outboxd.store.identity import credentials
from outboxd.store.suppressions import Suppression
from outboxd_api.http.bodies import Body
from outboxd_api.http.responses import json_response
from outboxd_api.public import openapi
from outboxd_api.public.dependencies import ApiKeyAuth, SharedDatabase

router = APIRouter(tags=["Suppressions"])


class SuppressionQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    address: MailboxField | None = Field(None, description="Only this address.")
    limit: int = Field(100, ge=1, le=1000)
    cursor: OneLine | None = Field(None, description="The `next_cursor` of the page before.")


class SuppressionRequest(RequestBody):
    address: MailboxField = Field(examples=["ada@example.com"])
    cause: OneLine = Field("added through the API", description="Shown on the mail that this stops.")


class SuppressionPage(Struct):
    suppressions: list[Suppression]
    next_cursor: str | None


@router.get(
    "/v1/suppressions", responses=openapi.answer(SuppressionPage, "In order of address.") | openapi.problems(403, 422)
)
async def list_suppressions(
    principal: ApiKeyAuth, query: Annotated[SuppressionQuery, Query()], database: SharedDatabase
) -> Response:
    """The account's suppressed addresses, each with its cause."""

    def read(connection: Connection) -> list[Suppression]:
        account_id = credentials.authenticate(connection, principal.secret_hash).account_id
        if query.address:
            return suppressions.find(connection, account_id, query.address.address)
        return suppressions.page(connection, account_id, query.cursor or "", query.limit + 1)

    found = await database.run(read)
    page = found[: query.limit]
    return json_response(SuppressionPage(page, page[-1].address if len(found) > len(page) else None))


@router.post(
    "/v1/suppressions",
    responses=openapi.answer(Suppression, "The entry. One that was already there keeps its cause.")
    | openapi.problems(400, 403, 408, 413, 422),
    openapi_extra=openapi.body(SuppressionRequest),
)
async def add_suppression(request: Request, principal: ApiKeyAuth, database: SharedDatabase) -> Response:
    """Stops mail to an address, including mail that is queued. It is safe to repeat."""
    with Body(request, 16 * 1024) as body:
        wanted = validate(SuppressionRequest, await body.parse(parse_json))

    def add(connection: Connection) -> Suppression:
        holder, address = credentials.authorize(connection, principal.secret_hash), wanted.address.address
        # The entry that stopped the insert may be removed before it is read.
        while not (found := suppressions.find(connection, holder.account_id, address)):
            suppressions.add_by_hand(connection, holder.actor, holder.account_id, [address], wanted.cause)
        return found[0]

    return json_response(await database.run(add))


@router.delete("/v1/suppressions/{address:path}", status_code=204, responses=openapi.problems(403, 422))
async def remove_suppression(
    principal: ApiKeyAuth, address: Annotated[MailboxField, Path()], database: SharedDatabase
) -> Response:
    """Lets mail go to the address again. It is safe to repeat."""

    def remove(connection: Connection) -> None:
        holder = credentials.authorize(connection, principal.secret_hash)
        suppressions.remove(connection, holder.actor, holder.account_id, address.address)

    await database.run(remove)
    return Response(status_code=204)
