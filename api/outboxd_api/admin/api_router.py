"""A router for the admin API, whose routes are plain functions of msgspec types.

    @router.put("/accounts/{name}")
    def put_account(context: AsAdmin, name: str, body: AccountDefinition) -> Saved[Account]: ...

`body` is read from the JSON body, and `query` from the query string. The result is sent as JSON: `None` as 204, and a
`Saved` as 201 or 200. The same annotations describe the route in the OpenAPI document.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Depends, Request, Response

from outboxd.errors import invalid
from outboxd.mail.strict_json import parse_json
from outboxd.services.saved import Saved
from outboxd_api.admin import openapi, parameters
from outboxd_api.admin.access import OperatorAuth
from outboxd_api.http.bodies import MEGABYTE, Body
from outboxd_api.http.responses import json_response

MAX_BODY_BYTES = 8 * MEGABYTE
NO_STORE = {"Cache-Control": "no-store"}


class ApiRouter(APIRouter):
    def __init__(self, tag: str) -> None:
        super().__init__(prefix="/v1", tags=[tag], dependencies=[Depends(_authenticated)])

    def add_api_route(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        signature = inspect.signature(endpoint)
        kinds = {name: one.annotation for name, one in signature.parameters.items() if name in _READERS}
        described = openapi.operation(signature.return_annotation, **kinds)
        options |= described._asdict() | {"response_model": None, "response_class": Response}
        options["operation_id"] = endpoint.__name__

        @functools.wraps(endpoint)
        def handle(**arguments: Any) -> Response:
            return _answer(endpoint(**arguments))

        handle.__dict__["__signature__"] = inspect.Signature([_with_reader(p) for p in signature.parameters.values()])
        super().add_api_route(path, handle, **options)


async def _authenticated(_: OperatorAuth) -> None:
    """Require a key before anything else, even of a route that forgets to ask for a role."""


def _body_reader(kind: Any) -> Callable[..., Any]:
    async def read(request: Request) -> Any:
        with Body(request, MAX_BODY_BYTES) as body:
            document = await body.parse(lambda data: parse_json(data or b"{}"))
        try:
            return msgspec.convert(document, kind)
        except msgspec.ValidationError as error:
            raise invalid("body", str(error)) from None

    return read


def _query_reader(kind: Any) -> Callable[..., Any]:
    async def read(request: Request) -> Any:
        return parameters.read(request.query_params, kind)

    return read


_READERS = {"body": _body_reader, "query": _query_reader}


def _with_reader(parameter: inspect.Parameter) -> inspect.Parameter:
    if reader := _READERS.get(parameter.name):
        return parameter.replace(annotation=Annotated[Any, Depends(reader(parameter.annotation))])
    return parameter


def _answer(result: object) -> Response:
    if result is None:
        return Response(status_code=204)
    if isinstance(result, Response):
        return result
    if isinstance(result, Saved):
        return json_response(result.value, 201 if result.created else 200, NO_STORE)
    return json_response(result, headers=NO_STORE)
