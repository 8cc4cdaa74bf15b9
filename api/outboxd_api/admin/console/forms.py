"""The console's previews, and the forms that change something."""

from datetime import datetime
from typing import Annotated, Literal
from urllib.parse import quote, urlencode

from fastapi import APIRouter, Request, Response
from msgspec import Meta, Struct
from starlette.background import BackgroundTask

from outboxd.errors import IdempotencyConflict, PreviewNotFound, WrongState, require_text
from outboxd.oncall import fleet, search
from outboxd.oncall.bulk import confirmation, execution, planning, reports
from outboxd.oncall.bulk.action import BulkAction
from outboxd.runtime.ids import new_id
from outboxd.store.bulk import runs
from outboxd.store.pauses import PauseTarget
from outboxd_api.admin import parameters
from outboxd_api.admin.access import Form, SignedIn, require_operator
from outboxd_api.admin.console import mail_view, pages
from outboxd_api.admin.console.rendering import MAIL_POLICY, PageRoute, redirect, render

router = APIRouter(route_class=PageRoute)


class _Confirmation(Struct):
    seen_at: Annotated[datetime, Meta(tz=True)]
    key: str


class _Switch(Struct):
    name: str
    seen_version: int


@router.get("/preview")
def preview(request: Request, access: SignedIn, key: str = "") -> Response:
    """Show a preview. Its address holds its idempotency key, so Back after a run cannot start another."""
    bulk, read = parameters.read(request.query_params, BulkAction), access.context.database.run
    bulk.check()
    if not key:
        return _to_preview(bulk, new_id())
    if confirmed := read(runs.find_by_key, require_text("key", key)):
        return render(request, "confirmed", run=read(reports.report, confirmed.id), again=_preview_link(bulk))
    found, providers = planning.preview(access.context, bulk), read(fleet.read, access.context).providers
    return render(request, "preview", bulk=bulk, preview=found, key=key, options=_options(bulk), providers=providers)


@router.post("/runs")
def start_run(access: SignedIn, form: Form) -> Response:
    """Confirm a preview. If an option has changed or the preview is too old, show a new one instead."""
    bulk, seen = parameters.read(form, BulkAction), parameters.convert(dict(form), _Confirmation)
    if "update" in form or form.get("previewed", "") != _options(bulk):
        return _to_preview(bulk, seen.key)
    context = require_operator(access)
    try:
        started = confirmation.confirm(context, bulk, seen.seen_at, require_text("key", seen.key))
    except (PreviewNotFound, IdempotencyConflict):
        return _to_preview(bulk, seen.key)
    response = redirect(f"/runs/{started.run_id}")
    if execution.is_long(started):
        response.background = BackgroundTask(execution.execute, context, started)
    else:
        execution.execute(context, started)
    return response


@router.post("/messages/{reference}/content")
def content(request: Request, access: SignedIn, form: Form, reference: str) -> Response:
    """Show a mail. This is a POST, so that no link or prefetch can open one in an operator's name."""
    context = require_operator(access)
    mail = context.database.run(search.open_content, context.actor, reference, form.get("reason", ""))
    return render(request, "content", policy=MAIL_POLICY, reference=reference, mail=mail, view=mail_view.prepare(mail))


@router.get("/messages/{reference}/content")
def content_again(reference: str) -> Response:
    return redirect(f"/messages/{quote(reference, safe='')}")


@router.post("/pauses/{target}/{switch}")
def pause_or_resume(
    request: Request, access: SignedIn, form: Form, target: PauseTarget, switch: Literal["pause", "resume"]
) -> Response:
    context, seen = require_operator(access), parameters.convert(dict(form), _Switch)
    try:
        context.set_paused(target, seen.name, switch == "pause", form.get("reason"), seen.seen_version)
    except WrongState as error:
        return pages.render_providers(request, context, error)
    return redirect(parameters.link("/providers", acted=1))


def _options(bulk: BulkAction) -> str:
    return urlencode(bulk.options())


def _preview_link(bulk: BulkAction, key: str = "") -> str:
    return parameters.link("/preview", bulk, action=bulk.action, **bulk.options(), reason=key and bulk.reason, key=key)


def _to_preview(bulk: BulkAction, key: str) -> Response:
    return redirect(_preview_link(bulk, key))
