"""The console's previews, and the forms that change something."""

import re
from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request, Response
from markupsafe import escape
from msgspec import Meta, Struct
from starlette.background import BackgroundTask

from outboxd.oncall import search
from outboxd.oncall.bulk import execution, planning
from outboxd.oncall.bulk.action import Order
from outboxd.services import pauses
from outboxd_api.admin import parameters
from outboxd_api.admin.access import Form, SignedIn, require_operator
from outboxd_api.admin.console.rendering import MAIL_POLICY, PageRoute, redirect, render

router = APIRouter(route_class=PageRoute)

MOST_CHARACTERS_SHOWN = 2_000_000

# The sandbox and the policy stop every request, but a browser still opens a connection ahead of a link or a frame,
# which tells the sender that someone looked. HTML has no other spelling of these names, so renaming them is enough.
_REACHES_OUT = re.compile(r"(?<=<)(?=i?frame|fencedframe|object|embed|link|meta|form)|(?=href\s*=)", re.IGNORECASE)


class _Seen(Struct):
    seen_at: Annotated[datetime, Meta(tz=True)]
    shown: Annotated[int, Meta(ge=0, lt=2**31)]


@router.get("/preview")
def preview(request: Request, visit: SignedIn) -> Response:
    order = parameters.read(request.query_params, Order)
    found = planning.preview(visit.desk, order)
    return render(request, "preview", order=order, preview=found, options=parameters.link("", **_options(order)))


@router.post("/runs")
def start_run(visit: SignedIn, form: Form) -> Response:
    """It does no more than the preview showed. Otherwise, or if an option has changed, it shows a new one."""
    order = parameters.read(form, Order)
    again = parameters.link("/preview", order, action=order.action, reason=order.reason, **_options(order))
    if "update" in form or form.get("previewed", "") != parameters.link("", **_options(order)):
        return redirect(again)
    desk, seen = require_operator(visit), parameters.convert(dict(form), _Seen)
    plan = planning.plan(desk, order, seen_at=seen.seen_at)
    if plan.preview.count > seen.shown and not order.stops_a_run:
        return redirect(again)
    started = execution.start(desk, plan, order.reason, seen.shown)
    response = redirect(f"/runs/{started.run_id}")
    if started.plan.preview.count > execution.CHUNK:
        response.background = BackgroundTask(execution.carry_out, desk, started)
    else:
        execution.carry_out(desk, started)
    return response


@router.post("/messages/{reference}/content")
def content(request: Request, visit: SignedIn, form: Form, reference: str) -> Response:
    """A POST, so that no link or prefetch can open a mail in an operator's name."""
    mail = search.open_content(require_operator(visit), reference, form.get("reason", ""))
    text, html = mail.text or "", mail.html or ""
    cut = max(len(text), len(html)) > MOST_CHARACTERS_SHOWN
    text, html = escape(text[:MOST_CHARACTERS_SHOWN]), escape(_REACHES_OUT.sub("x-", html[:MOST_CHARACTERS_SHOWN]))
    return render(request, "content", policy=MAIL_POLICY, reference=reference, mail=mail, text=text, html=html, cut=cut)


@router.post("/pauses/{target}/{switch}")
def pause_or_resume(visit: SignedIn, form: Form, target: pauses.Target, switch: Literal["pause", "resume"]) -> Response:
    act = pauses.pause if switch == "pause" else pauses.resume
    act(require_operator(visit), target, form.get("name", ""), form.get("reason", ""))
    return redirect("/providers")


def _options(order: Order) -> dict[str, Any]:
    switches = {"allow_duplicates": int(order.allow_duplicates), "again": int(order.again)}
    return {"finding": order.finding, "rate": order.rate} | switches
