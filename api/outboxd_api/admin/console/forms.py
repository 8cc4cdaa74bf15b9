"""The console's previews, and the forms that change something."""

import re
from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request, Response
from markupsafe import escape
from msgspec import Meta, Struct
from starlette.background import BackgroundTask

from outboxd.errors import PreviewNotFound
from outboxd.oncall import search
from outboxd.oncall.bulk import execution, planning
from outboxd.oncall.bulk.action import BulkAction
from outboxd.store.pauses import PauseTarget
from outboxd_api.admin import parameters
from outboxd_api.admin.access import Form, SignedIn, require_operator
from outboxd_api.admin.console.rendering import MAIL_POLICY, PageRoute, redirect, render

router = APIRouter(route_class=PageRoute)

MAX_CHARACTERS_SHOWN = 2_000_000

# The sandbox and the policy stop every request, but a browser still opens a connection ahead of a link or a frame,
# which tells the sender that someone looked. HTML has no other spelling of these names, so renaming them is enough.
_REACHES_OUT = re.compile(r"(?<=<)(?=i?frame|fencedframe|object|embed|link|meta|form)|(?=href\s*=)", re.IGNORECASE)


class _Seen(Struct):
    seen_at: Annotated[datetime, Meta(tz=True)]


@router.get("/preview")
def preview(request: Request, access: SignedIn) -> Response:
    bulk = parameters.read(request.query_params, BulkAction)
    found = planning.preview(access.context, bulk)
    return render(request, "preview", bulk=bulk, preview=found, options=parameters.link("", **_options(bulk)))


@router.post("/runs")
def start_run(access: SignedIn, form: Form) -> Response:
    """Confirm a preview. If an option has changed or the preview is too old, show a new one instead."""
    bulk = parameters.read(form, BulkAction)
    again = parameters.link("/preview", bulk, action=bulk.action, reason=bulk.reason, **_options(bulk))
    if "update" in form or form.get("previewed", "") != parameters.link("", **_options(bulk)):
        return redirect(again)
    context = require_operator(access)
    try:
        started = execution.start(context, bulk, parameters.convert(dict(form), _Seen).seen_at)
    except PreviewNotFound:
        return redirect(again)
    response = redirect(f"/runs/{started.run_id}")
    if started.plan.preview.count > execution.CHUNK:
        response.background = BackgroundTask(execution.execute, context, started)
    else:
        execution.execute(context, started)
    return response


@router.post("/messages/{reference}/content")
def content(request: Request, access: SignedIn, form: Form, reference: str) -> Response:
    """Show a mail. This is a POST, so that no link or prefetch can open one in an operator's name."""
    context = require_operator(access)
    mail = context.database.run(search.open_content, context.actor, reference, form.get("reason", ""))
    text, html = mail.text or "", mail.html or ""
    cut = max(len(text), len(html)) > MAX_CHARACTERS_SHOWN
    text, html = escape(text[:MAX_CHARACTERS_SHOWN]), escape(_REACHES_OUT.sub("x-", html[:MAX_CHARACTERS_SHOWN]))
    return render(request, "content", policy=MAIL_POLICY, reference=reference, mail=mail, text=text, html=html, cut=cut)


@router.post("/pauses/{target}/{switch}")
def pause_or_resume(access: SignedIn, form: Form, target: PauseTarget, switch: Literal["pause", "resume"]) -> Response:
    require_operator(access).set_paused(target, form.get("name", ""), switch == "pause", form.get("reason"))
    return redirect("/providers")


def _options(bulk: BulkAction) -> dict[str, Any]:
    switches = {"allow_duplicates": int(bulk.allow_duplicates), "again": int(bulk.again)}
    return {"finding": bulk.finding, "rate": bulk.rate, "via": bulk.via} | switches
