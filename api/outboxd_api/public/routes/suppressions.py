"""The addresses that an account no longer mails. All of its clients share the list."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response
from msgspec import Struct
from pydantic import BaseModel, ConfigDict, Field

from outboxd.mail.strict_json import parse_json
from outboxd.mail.validation import MailboxField, OneLine, RequestBody, validate
from outboxd.services import suppressions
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
    address = query.address.address if query.address else None
    found = await database.run(
        suppressions.list_own, principal.secret_hash, address, query.cursor or "", query.limit + 1
    )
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
    address = wanted.address.address
    return json_response(await database.run(suppressions.add_own, principal.secret_hash, address, wanted.cause))


@router.delete("/v1/suppressions/{address:path}", status_code=204, responses=openapi.problems(403, 422))
async def remove_suppression(
    principal: ApiKeyAuth, address: Annotated[MailboxField, Path()], database: SharedDatabase
) -> Response:
    """Lets mail go to the address again. It is safe to repeat."""
    await database.run(suppressions.remove_own, principal.secret_hash, address.address)
    return Response(status_code=204)
