"""The forms for streams on an account's page."""

from typing import Any

from fastapi import APIRouter, Request, Response
from starlette.datastructures import QueryParams

from outboxd.errors import InvalidFields, WrongState
from outboxd.services import streams
from outboxd.services.streams import StreamDefinition
from outboxd_api.admin import parameters
from outboxd_api.admin.access import Form, SignedIn, require_admin
from outboxd_api.admin.console.accounts import account_page, back_to_section
from outboxd_api.admin.console.rendering import PageRoute

router = APIRouter(route_class=PageRoute, prefix="/accounts/{name}/streams")


@router.post("")
def save_stream(request: Request, access: SignedIn, form: Form, name: str) -> Response:
    """Change the stream in the field `stream`, or without that field add one."""
    context = require_admin(access)
    save, stream = (streams.update, form["stream"]) if "stream" in form else (streams.create, form.get("name", ""))
    try:
        context.database.run(save, context.actor, name, stream, _definition(form).settings())
    except (InvalidFields, WrongState) as error:
        return account_page(request, access, name, error, "streams")
    return back_to_section(name, "streams")


@router.post("/delete")
def delete_stream(access: SignedIn, form: Form, name: str) -> Response:
    context = require_admin(access)
    context.database.run(streams.delete, context.actor, name, form.get("stream", ""))
    return back_to_section(name, "streams")


def _definition(form: QueryParams) -> StreamDefinition:
    given: dict[str, Any] = {field: form.get(field, "").strip() for field in ("priority", "daily_quota")}
    given |= {"route": form.get("route", "").replace(",", " ").split(), "unsubscribe": "unsubscribe" in form}
    return parameters.convert({field: value for field, value in given.items() if value}, StreamDefinition)
