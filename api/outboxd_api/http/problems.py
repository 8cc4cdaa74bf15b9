"""Turns every error into an RFC 9457 problem document."""

import math
from http import HTTPStatus

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from msgspec import Struct
from starlette.exceptions import HTTPException

from outboxd.errors import (
    DatabaseError,
    FieldError,
    IdempotencyExpired,
    InvalidFields,
    InvalidToken,
    OutboxdError,
    Unauthorized,
)

MEDIA_TYPE = "application/problem+json"


class FieldProblem(Struct):
    field: str
    cause: str


class Problem(Struct, omit_defaults=True):
    type: str
    title: str
    status: int
    detail: str
    code: str
    outcome: str
    request_id: str
    errors: list[FieldProblem] = []
    id: str | None = None


def problem_of(error: OutboxdError, request_id: str) -> Problem:
    problem = _problem(error.status, str(error), error.code, error.outcome, request_id)
    if isinstance(error, InvalidFields):
        problem.errors = [FieldProblem(*field_error) for field_error in error.errors]
    if isinstance(error, IdempotencyExpired):
        problem.id = error.message_id
    return problem


def problem_response(error: OutboxdError, request_id: str) -> Response:
    headers = {}
    if error.retry_after is not None:
        headers["Retry-After"] = str(math.ceil(error.retry_after))
    if isinstance(error, Unauthorized):
        headers["WWW-Authenticate"] = 'Bearer error="invalid_token"' if isinstance(error, InvalidToken) else "Bearer"
    return Response(msgspec.json.encode(problem_of(error, request_id)), error.status, headers, MEDIA_TYPE)


def log_with_request(request: Request, error: OutboxdError) -> None:
    """Add the error to the request's log line."""
    request.scope["log"]["code"] = error.code
    if isinstance(error, DatabaseError):
        request.scope["log"]["cause"] = error.cause


async def answer_error(request: Request, error: OutboxdError) -> Response:
    log_with_request(request, error)
    return problem_response(error, request.scope["request_id"])


def answer_with_problems(app: FastAPI) -> None:
    app.exception_handler(OutboxdError)(answer_error)

    @app.exception_handler(RequestValidationError)
    async def bad_parameter(request: Request, error: RequestValidationError) -> Response:
        fields = [
            FieldError(".".join(map(str, found["loc"][1:]))[:100], found["msg"].removeprefix("Value error, "))
            for found in error.errors()[:20]
        ]
        return await answer_error(request, InvalidFields(fields))

    @app.exception_handler(HTTPException)
    async def no_such_route(request: Request, error: HTTPException) -> Response:
        status = HTTPStatus(error.status_code)
        problem = _problem(status, f"{status.description}.", status.name, "rejected", request.scope["request_id"])
        return Response(msgspec.json.encode(problem), status, error.headers, MEDIA_TYPE)


def _problem(status: int, detail: str, code: str, outcome: str, request_id: str) -> Problem:
    title = code.replace("_", " ").capitalize()
    return Problem(f"urn:outboxd:problem:{code.lower()}", title, status, detail, code, outcome, request_id)
