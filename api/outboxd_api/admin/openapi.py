"""Builds the admin API's OpenAPI document from the types of its routes."""

from typing import Any, NamedTuple, get_args, get_origin

import msgspec
from fastapi import FastAPI, Response
from fastapi.openapi.utils import get_openapi

from outboxd.services.saved import Saved
from outboxd_api.http.problems import MEDIA_TYPE, Problem

Schema = dict[str, Any]

_REFERENCE = "#/components/schemas/{name}"
_PROBLEMS = {
    "4XX": "Nothing was done. 401: no valid key. 403: not for this role. 409: a conflict. 422: `errors` names a field.",
    "5XX": "The outcome is unconfirmed. Any PUT or DELETE is safe to repeat.",
}

_kinds: list[Any] = []


class Operation(NamedTuple):
    """The options that describe a route to FastAPI."""

    status_code: int
    responses: dict[int | str, Schema]
    openapi_extra: Schema


def operation(result: Any, body: Any = None, query: Any = None) -> Operation:
    extra: Schema = {}
    if body:
        is_required = any(field.required for field in msgspec.structs.fields(body))
        extra["requestBody"] = {"required": is_required, "content": _content(body)}
    if query:
        extra["parameters"] = [
            {"name": field.encode_name, "in": "query", "required": field.required, "schema": _schema(field.type)}
            for field in msgspec.structs.fields(query)
        ]
    answers = _answers(result)
    problems = {key: {"description": text, "content": _content(Problem, MEDIA_TYPE)} for key, text in _PROBLEMS.items()}
    return Operation(min(answers), {**answers, **problems}, extra)  # type: ignore[dict-item]


def document(app: FastAPI) -> Schema:
    described = get_openapi(title=app.title, version=app.version, description=app.description, routes=app.routes)
    described["paths"] = {path: item for path, item in described["paths"].items() if path.startswith("/v1/")}
    for item in described["paths"].values():
        for method in item.values():
            method["responses"].pop("422", None)  # FastAPI describes its own error, which we never send.
    _, schemas = msgspec.json.schema_components(_kinds, ref_template=_REFERENCE)
    described["components"] = {"schemas": schemas, "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}}}
    return described | {"security": [{"bearer": []}], "servers": [{"url": "."}]}  # Right under any path prefix.


def _answers(result: Any) -> dict[int, Schema]:
    if result is None:
        return {204: {"description": "Done."}}
    if result is Response:
        return {200: {"description": "Done."}}
    if get_origin(result) is Saved:
        content = _content(*get_args(result))
        return {
            200: {"description": "It existed, and now matches.", "content": content},
            201: {"description": "This request created it.", "content": content},
        }
    return {200: {"description": "Done.", "content": _content(result)}}


def _content(kind: Any, media_type: str = "application/json") -> Schema:
    return {media_type: {"schema": _schema(kind)}}


def _schema(kind: Any) -> Schema:
    _kinds.append(kind)
    [schema], _ = msgspec.json.schema_components([kind], ref_template=_REFERENCE)
    return schema
