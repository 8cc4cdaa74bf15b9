"""Builds the OpenAPI document. Routes parse and encode their own bodies, so they declare the schemas here."""

from typing import Any

import msgspec
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from outboxd import errors
from outboxd.intake.idempotency import KEY_PATTERN
from outboxd.intake.model import Receipt
from outboxd_api.http.problems import MEDIA_TYPE, Problem, problem_of

Responses = dict[int | str, dict[str, Any]]

KEY_SCHEMA: dict[str, Any] = {
    "type": "string",
    "pattern": f'^({KEY_PATTERN}|"{KEY_PATTERN}")$',
    "examples": ["5f0c6f1e-8d0b-4c56-9a0e-2f6b1d7c3a41"],
}
IDEMPOTENCY_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "required": True,
    "description": "Make one for each new message, save it, and send the same one with every retry.",
    "schema": KEY_SCHEMA,
}
TRACEPARENT = {
    "name": "traceparent",
    "in": "header",
    "description": "W3C Trace Context. It is kept with each new message, and ignored if it is not valid.",
    "schema": {"type": "string"},
}

_REFERENCE = "#/components/schemas/{}"
_EXAMPLE_ID = "01a2f3c4-5d6e-7f80-9a1b-2c3d4e5f6a7b"
_EXAMPLE_REQUEST_ID = "01a2f3c4-5d6d-7c11-8e02-6b5a49382716"
_PROBLEMS: dict[int, tuple[str, errors.OutboxdError]] = {
    400: ("`INVALID_JSON` or `INVALID_IDEMPOTENCY_KEY`.", errors.InvalidJson("The body is not JSON.")),
    401: ("The credential is missing or not valid.", errors.Unauthorized("This credential is unknown.")),
    403: ("The credential may not do this.", errors.Forbidden("from: this account may not send as that address.")),
    404: ("Not found in this credential's scope.", errors.NotFound("No such message.")),
    408: ("The body came too slowly.", errors.RequestTimeout("A body must arrive within 300 seconds.")),
    409: (
        "`IDEMPOTENCY_CONFLICT`: the key was used for another body. `IDEMPOTENCY_IN_PROGRESS`: send it again after "
        "`Retry-After`. `IDEMPOTENCY_EXPIRED`: the key made message `id`, too long ago. `WRONG_STATE`: too late.",
        errors.IdempotencyExpired(_EXAMPLE_ID),
    ),
    413: ("The body is too large.", errors.TooLarge("The body may be at most 41,943,040 bytes.")),
    422: ("`errors` names the fields.", errors.InvalidFields([errors.FieldError("to[1]", "has no @ sign")])),
    429: (
        "`QUOTA_EXCEEDED`, or `TOO_MANY_REQUESTS` at once. Wait for `Retry-After`.",
        errors.QuotaExceeded("The limit of 1000 messages is reached."),
    ),
    500: ("The outcome is unconfirmed: retry with the same key.", errors.Internal("Something went wrong.")),
    503: ("The outcome is unconfirmed: retry after `Retry-After`.", errors.Unavailable("The database is too busy.")),
}

_request_models: list[type[BaseModel]] = []
_response_structs: list[type] = [Problem]


def body(model: type[BaseModel]) -> dict[str, Any]:
    _request_models.append(model)
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": _reference(model)}}}}


def answer(struct: type, description: str, status: int = 200) -> Responses:
    _response_structs.append(struct)
    return {status: {"description": description, "content": {"application/json": {"schema": _reference(struct)}}}}


def problems(*statuses: int) -> Responses:
    """Describe these error statuses, and those that any route can give."""
    return {status: _problem_response(status) for status in sorted({*statuses, 401, 429, 500, 503})}


def document(app: FastAPI) -> dict[str, Any]:
    described = get_openapi(title=app.title, version=app.version, description=app.description, routes=app.routes)
    models = [(model, "validation") for model in _request_models]
    _, requests = models_json_schema(models, ref_template=_REFERENCE.format("{model}"))  # type: ignore[arg-type]
    _, responses = msgspec.json.schema_components(_response_structs, ref_template=_REFERENCE.format("{name}"))
    responses["Receipt"]["examples"] = [_EXAMPLE_RECEIPT]
    components = described.setdefault("components", {})
    components["schemas"] = components.get("schemas", {}) | requests["$defs"] | responses
    taken = "An API key, a browser token or an OAuth access token."
    components["securitySchemes"] = {"bearer": {"type": "http", "scheme": "bearer", "description": taken}}
    return described | {"security": [{"bearer": []}], "servers": [{"url": "."}]}  # Right under any path prefix.


def _reference(kind: type) -> dict[str, str]:
    return {"$ref": _REFERENCE.format(kind.__name__)}


def _problem_response(status: int) -> dict[str, Any]:
    description, error = _PROBLEMS[status]
    example = msgspec.to_builtins(problem_of(error, _EXAMPLE_REQUEST_ID))
    return {"description": description, "content": {MEDIA_TYPE: {"schema": _reference(Problem), "example": example}}}


def _header(description: str) -> dict[str, Any]:
    return {"description": description, "required": True, "schema": {"type": "string"}}


_EXAMPLE_RECEIPT = {
    "id": _EXAMPLE_ID,
    "notification_id": "9b1de5a2-40c7-8f3e-a6d1-73c0e8b2f495",
    "version": 1,
    "accepted_at": "2030-01-31T09:00:00.123456Z",
    "outcome": "accepted",
}
RECEIPT_CREATED = answer(Receipt, "The message is accepted. A repeated request gets the same receipt.", 201)[201] | {
    "headers": {
        "Location": _header("Where the message's state can be read."),
        "ETag": _header("The same for every repeated request."),
        "Idempotency-Replayed": _header("`true` if an earlier request made the message."),
        "Request-Id": _header("New for every response."),
    }
}
