"""The addresses that an account no longer mails. All of its clients share the list."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response
from msgspec import Struct
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from outboxd.mail.request_fields import StreamName
from outboxd.mail.strict_json import parse_json
from outboxd.mail.validation import MailboxField, OneLine, RequestBody, validate
from outboxd.services import suppressions
from outboxd.store.suppressions import Suppression
from outboxd_api.http.bodies import Body
from outboxd_api.http.responses import json_response
from outboxd_api.public import openapi
from outboxd_api.public.dependencies import ApiKeyAuth, SharedDatabase

router = APIRouter(tags=["Suppressions"])

AddressOrHash = Annotated[str, AfterValidator(suppressions.parse_address_or_hash)]
StreamFilter = Annotated[str, AfterValidator(suppressions.parse_stream_filter)]
_ONE_STREAM = "Only the entry for this stream. `-` is the entry that stops all of the account's mail."


class SuppressionQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    address: AddressOrHash | None = Field(None, description="Only this address.")
    stream: StreamFilter | None = Field(None, description=_ONE_STREAM)
    limit: int = Field(100, ge=1, le=1000)
    cursor: OneLine | None = Field(None, description="The `next_cursor` of the page before.")


class RemovalQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")  # A misspelt `stream` would lift every entry.

    stream: StreamFilter | None = Field(None, description=_ONE_STREAM)


class SuppressionRequest(RequestBody):
    address: MailboxField = Field(examples=["ada@example.com"])
    stream: StreamName = Field(None, description="Stop only this stream. By default, all of the account's mail.")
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
    found = await database.run(
        suppressions.list_own, principal.secret_hash, query.address, query.stream, query.cursor or "", query.limit + 1
    )
    page = found[: query.limit]
    return json_response(SuppressionPage(page, page[-1].cursor if len(found) > len(page) else None))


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
    entry = wanted.address.address, wanted.stream, wanted.cause
    return json_response(await database.run(suppressions.add_own, principal.secret_hash, *entry))


@router.delete("/v1/suppressions/{address:path}", status_code=204, responses=openapi.problems(403, 422))
async def remove_suppression(
    principal: ApiKeyAuth,
    address: Annotated[AddressOrHash, Path()],
    query: Annotated[RemovalQuery, Query()],
    database: SharedDatabase,
) -> Response:
    """Lets mail go to the address again, in one stream or in all. It is safe to repeat."""
    await database.run(suppressions.remove_own, principal.secret_hash, address, query.stream)
    return Response(status_code=204)
