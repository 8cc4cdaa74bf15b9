"""Converts filters and bulk actions to and from query strings and forms."""

from typing import Annotated, Any, TypeVar, get_args, get_origin
from urllib.parse import quote, urlencode

import msgspec
from fastapi import Query
from starlette.datastructures import QueryParams

from outboxd.errors import invalid
from outboxd.store.reports.message_filter import MessageFilter
from outboxd_api.admin import prefix

Shape = TypeVar("Shape")
Limit = Annotated[int, Query(ge=1, le=1000)]

_NOT_FILTERS = ("csrf", "page", "key", "seen_at", "previewed", "update", "cursor", "limit", "find")


def read(parameters: QueryParams, kind: type[Shape]) -> Shape:
    """Read a query or a form. A blank field is ignored, but an unknown one is an error: it may be a filter."""
    given: dict[str, Any] = {}
    lists = _list_fields(kind)
    for name, value in parameters.multi_items():
        if value.strip() and name not in _NOT_FILTERS:
            given[name] = [*given.get(name, []), value] if name in lists else value
    if "by" in given:
        given["by"] = ",".join(parameters.getlist("by"))
    return convert(given, kind)


def _list_fields(kind: Any) -> set[str]:
    return {
        field.name
        for field in msgspec.structs.fields(kind)
        if any(get_origin(option) is list for option in (field.type, *get_args(field.type)))
    }


def convert(given: dict[str, Any], kind: type[Shape]) -> Shape:
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        raise invalid("query", str(error)) from None


def link(path: str, filters: MessageFilter | None = None, **more: object) -> str:
    """Return the address of one of the console's pages, for the browser that sent this request."""
    pairs = [*(filters.given() if filters else ()), *((name, str(value)) for name, value in more.items() if value)]
    return prefix.resolve(f"{path}?{urlencode(pairs)}" if pairs else path)


def account_path(name: str) -> str:
    return f"/accounts/{quote(name, safe='')}"
