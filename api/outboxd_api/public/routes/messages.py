"""Posting messages, singly and in batches. These routes are hot, so they take the request and no dependencies."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from msgspec import Struct
from prometheus_client import Counter
from pydantic import Field, SkipValidation, WithJsonSchema

from outboxd.auth.principal import Principal
from outboxd.errors import OutboxdError
from outboxd.intake import idempotency
from outboxd.intake.admission import parse_submission
from outboxd.intake.model import Receipt, Submission
from outboxd.mail.request import MessageRequest
from outboxd.mail.request_fields import MAX_BODY
from outboxd.mail.strict_json import parse_json
from outboxd.mail.traces import parse_traceparent, trace_fields
from outboxd.mail.validation import RequestBody, validate
from outboxd.runtime.logs import log
from outboxd.services.accept import AcceptResult
from outboxd_api.http.bodies import Body
from outboxd_api.http.headers import joined_header
from outboxd_api.http.problems import Problem, problem_of
from outboxd_api.http.responses import json_response
from outboxd_api.public import openapi
from outboxd_api.public.dependencies import services

MAX_ITEMS = 500
MAX_TOKEN_BODY = 128 * 1024

router = APIRouter(tags=["Posting"])

_ANSWERS = Counter("outboxd_messages_posted", "Messages answered with a receipt.", ["replayed"])
_POSTED = {replayed: _ANSWERS.labels(str(replayed).lower()) for replayed in (False, True)}


class BatchItem(RequestBody):
    """What is wrong inside an item is that item's result, and does not touch the others."""

    idempotency_key: Annotated[Any, WithJsonSchema(openapi.KEY_SCHEMA)] = None
    message: SkipValidation[MessageRequest] = Field(None)  # type: ignore[assignment]


class BatchRequest(RequestBody):
    items: list[BatchItem] = Field(min_length=1, max_length=MAX_ITEMS)


class BatchResult(Struct, omit_defaults=True):
    """What a single post of the item would have answered."""

    status: int
    replayed: bool | None = None
    receipt: Receipt | None = None
    problem: Problem | None = None
    retry_after: float | None = None  # Seconds, in place of the Retry-After header.


class BatchResults(Struct):
    results: list[BatchResult]


@router.post(
    "/v1/messages",
    status_code=201,
    responses={201: openapi.RECEIPT_CREATED} | openapi.problems(400, 403, 408, 409, 413, 422, 429),
    openapi_extra=openapi.body(MessageRequest) | {"parameters": [openapi.IDEMPOTENCY_KEY, openapi.TRACEPARENT]},
)
async def post_message(request: Request) -> Response:
    """Accepts one message. After a timeout, or any `outcome_unconfirmed`, send the same key and body again."""
    _, auth_cache, batch_writer, pacer = services(request)
    principal = await auth_cache.principal(request)
    key = idempotency.parse_key(joined_header(request.scope, b"idempotency-key") or None)
    request_id = request.scope["request_id"]

    def parse(data: bytes) -> list[Submission]:
        return [parse_submission(principal, key, parse_json(data), request_id, len(data), _traceparent(request))]

    body = Body(request, MAX_TOKEN_BODY if principal.user else MAX_BODY)
    [submission], [answer] = await pacer.run(principal, body, parse, batch_writer.accept)
    if isinstance(answer, OutboxdError):
        raise answer
    replayed = answer.id != submission.message_id
    _POSTED[replayed].inc()
    request.scope["log"].update(message_id=answer.id, notification_id=answer.notification_id, replayed=replayed)
    if traceparent := submission.request.traceparent:
        request.scope["log"].update(trace_fields(traceparent))
    headers = {
        "Location": f"{request.scope.get('root_path', '')}/v1/messages/{answer.id}",
        "ETag": f'"{answer.id}.{answer.version}"',
        "Idempotency-Replayed": "true" if replayed else "false",
    }
    return json_response(answer, 201, headers)


@router.post(
    "/v1/messages/batch",
    responses=openapi.answer(BatchResults, "A result for each item, in order.")
    | openapi.problems(400, 403, 408, 413, 422),
    openapi_extra=openapi.body(BatchRequest) | {"parameters": [openapi.TRACEPARENT]},
)
async def post_batch(request: Request) -> Response:
    """Accepts up to 500 messages. Each has its own key and result, so a retry may regroup them or post one alone."""
    _, auth_cache, batch_writer, pacer = services(request)
    principal = await auth_cache.api_key_principal(request)
    request_id = request.scope["request_id"]

    async def store(items: list[Submission | OutboxdError]) -> Iterator[AcceptResult]:
        return iter(await batch_writer.accept([item for item in items if isinstance(item, Submission)]))

    parse = partial(_batch_items, principal, request_id=request_id, traceparent=_traceparent(request))
    items, answers = await pacer.run(principal, Body(request, MAX_BODY), parse, store, is_batch=True)
    results = [_result(item, next(answers) if isinstance(item, Submission) else item, request_id) for item in items]
    return json_response(BatchResults(results))


[SINGLE_POST] = [route for route in router.routes if isinstance(route, APIRoute) and route.endpoint is post_message]


def _traceparent(request: Request) -> str | None:
    given = joined_header(request.scope, b"traceparent")
    return parse_traceparent(given) if given and "," not in given else None


def _batch_items(
    principal: Principal, data: bytes, request_id: str, traceparent: str | None
) -> list[Submission | OutboxdError]:
    batch = validate(BatchRequest, parse_json(data))
    items: list[Submission | OutboxdError] = []
    size = len(data) // len(batch.items)
    for item in batch.items:
        try:
            key = idempotency.parse_key(item.idempotency_key)
            items.append(parse_submission(principal, key, item.message, request_id, size, traceparent))
        except OutboxdError as refusal:
            items.append(refusal)
    return items


def _result(item: Submission | OutboxdError, answer: AcceptResult, request_id: str) -> BatchResult:
    if isinstance(answer, OutboxdError):
        return BatchResult(answer.status, problem=problem_of(answer, request_id), retry_after=answer.retry_after)
    assert isinstance(item, Submission)
    replayed = answer.id != item.message_id
    _POSTED[replayed].inc()
    log.info(
        "batch.item",
        request_id=request_id,
        message_id=answer.id,
        notification_id=answer.notification_id,
        replayed=replayed,
        **trace_fields(item.request.traceparent),
    )
    return BatchResult(201, replayed, answer)
