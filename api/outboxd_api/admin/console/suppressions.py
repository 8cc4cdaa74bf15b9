"""The console's page of suppressions, and its forms."""

from collections.abc import AsyncGenerator, Mapping
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from msgspec import structs
from starlette.formparsers import MultiPartException, MultiPartParser

from outboxd.errors import (
    InvalidFields,
    NotFound,
    OutboxdError,
    WrongState,
    checked_field,
    invalid,
    require_text,
)
from outboxd.mail.addresses import parse_address
from outboxd.oncall import suppression_csv, suppression_list
from outboxd.oncall.suppression_list import ImportResult, Seen, Selection
from outboxd.store.identity import streams
from outboxd_api.admin import parameters
from outboxd_api.admin.access import (
    Access,
    Form,
    SignedIn,
    require_csrf_token,
    require_operator,
    serves_limited_viewers,
)
from outboxd_api.admin.console.rendering import PageRoute, redirect, render
from outboxd_api.http.bodies import MEGABYTE, Body

router = APIRouter(route_class=PageRoute)

PAGE = 50
MAX_UPLOAD_BYTES = 25 * MEGABYTE


async def _upload(access: SignedIn, request: Request) -> dict[str, bytes]:
    """Read a form that has a file, and check its CSRF token."""
    require_operator(access)

    async def content() -> AsyncGenerator[bytes]:
        yield await body.read()

    with Body(request, MAX_UPLOAD_BYTES) as body:
        try:
            form = await MultiPartParser(request.headers, content(), max_files=1, max_fields=10).parse()
        except (MultiPartException, KeyError, ValueError):
            raise invalid("form", "cannot be read") from None
    fields = {name: value.encode() if isinstance(value, str) else await value.read() for name, value in form.items()}
    await form.close()
    require_csrf_token(access, fields.get("csrf", b""))
    return fields


@router.get("/suppressions")
@serves_limited_viewers
def suppressions(request: Request, access: SignedIn, after: str = "", lifted: int = 0) -> Response:
    return _page(request, access, _selection(request.query_params), after=after, lifted=lifted)


@router.get("/suppressions.csv")
@serves_limited_viewers
def export(request: Request, access: SignedIn) -> Response:
    _require_visible(access, selection := _selection(request.query_params))
    page = access.context.database.run(suppression_list.page, selection, "", None)
    headers = {"Content-Disposition": 'attachment; filename="suppressions.csv"', "Cache-Control": "no-store"}
    return Response(suppression_csv.write(page.entries), headers=headers, media_type="text/csv")


@router.post("/suppressions/lift")
def lift(request: Request, access: SignedIn, form: Form) -> Response:
    """Lift the entries that the page showed. They are gone after a repeat too, so it gets the same answer."""
    context, selection, seen = require_operator(access), _selection(form), parameters.convert(dict(form), Seen)
    try:
        context.database.run(suppression_list.lift, context.actor, selection, seen, form.get("reason", ""))
    except (InvalidFields, WrongState) as error:
        return _page(request, access, selection, error=error)
    return redirect(parameters.link("/suppressions", **structs.asdict(selection), lifted=seen.count))


@router.post("/suppressions/import")
def import_list(request: Request, access: SignedIn, upload: Annotated[dict[str, bytes], Depends(_upload)]) -> Response:
    file = upload.pop("file", b"")
    typed = {name: value.decode(errors="replace").strip() for name, value in upload.items()}
    selection, address = Selection(typed.get("account", "")), typed.get("address", "")
    try:
        if bool(file) == bool(address):
            raise invalid("file", "choose a file, or else type an address")
        data = file or checked_field("address", parse_address, address).encode()
        column, reason = typed.get("column"), typed.get("reason") or ("imported" if file else "added by an operator")
        stream = typed.get("stream") or None
        result = suppression_list.import_csv(access.context, selection.account, data, column, reason, stream)
    except InvalidFields as error:
        return _page(request, access, selection, error=error, typed=typed)
    return _page(request, access, selection, imported=result)


def _selection(given: Mapping[str, str]) -> Selection:
    filters = {name: given.get(name, "").strip() or None for name in ("address", "cause", "since", "until", "stream")}
    return Selection(given.get("account", "").strip(), **filters)


def _require_visible(access: Access, selection: Selection) -> None:
    access.context.database.run(access.context.account, require_text("account", selection.account))


def _page(
    request: Request,
    access: Access,
    selection: Selection,
    *,
    after: str = "",
    lifted: int = 0,
    imported: ImportResult | None = None,
    error: OutboxdError | None = None,
    typed: Mapping[str, str] = {},
) -> Response:
    read, page = access.context.database.run, None
    names = [account.name for account in read(access.context.accounts)]
    selection.account = selection.account or next(iter(names), "")
    if selection.account:
        _require_visible(access, selection)
    try:
        page = read(suppression_list.page, selection, after, PAGE) if names else None
    except (InvalidFields, NotFound) as refusal:
        error = refusal
    return render(
        request,
        "suppressions",
        error,
        accounts=names,
        streams=[stream.name for stream in read(streams.list_all) if stream.account == selection.account],
        selection=structs.asdict(selection),
        page=page,
        after=after,
        lifted=lifted,
        imported=imported,
        typed=typed,
    )
