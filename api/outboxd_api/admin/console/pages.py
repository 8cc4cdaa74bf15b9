"""The console's pages that only read."""

from typing import Literal

from fastapi import APIRouter, Request, Response
from msgspec import structs

from outboxd.delivery.model import State
from outboxd.errors import InvalidFields, NotFound
from outboxd.oncall import explain, fleet, search, status
from outboxd.store.bulk import runs
from outboxd.store.db import db_now
from outboxd.store.identity import accounts
from outboxd.store.reports import samples
from outboxd.store.reports.message_filter import MessageFilter
from outboxd.store.reports.messages import MessagePage
from outboxd_api.admin import parameters
from outboxd_api.admin.access import SignedIn
from outboxd_api.admin.console import charts
from outboxd_api.admin.console.rendering import PageRoute, redirect, render

router = APIRouter(route_class=PageRoute)

PAGE = 50


@router.get("/")
def overview(
    request: Request, access: SignedIn, period: Literal["1h", "6h", "24h", "7d"] = "1h", live: bool = False
) -> Response:
    series = access.context.database.run(samples.series, *charts.PERIODS[period])
    drawn = charts.charts(series, charts.PERIODS[period])
    found = status.read(access.context)
    return render(request, "overview", found=found, charts=drawn, period=period, periods=charts.PERIODS, live=live)


@router.get("/messages")
def find_messages(request: Request, access: SignedIn, find: str = "", cursor: str | None = None) -> Response:
    """List messages. `find` is the search box, which takes any ID, key or address."""
    context, filters = access.context, parameters.read(request.query_params, MessageFilter)
    page, error = MessagePage([], None), None
    try:
        if find := find.strip():
            named = search.search(context, MessageFilter(ids=[find]), 2).messages
            if len(named) == 1:
                return redirect(f"/messages/{named[0].id}")
            filters = structs.replace(filters, **{"recipient": find} if "@" in find and not named else {"ids": [find]})
        page = search.search(context, filters, PAGE, cursor)
    except (InvalidFields, NotFound) as refusal:
        error = refusal
    return render(
        request,
        "messages",
        error.status if error else 200,
        page=page,
        error=error,
        filters=filters,
        states=list(State),
        accounts=context.database.run(accounts.list_all),
        fleet=context.database.run(fleet.read, context),
    )


@router.get("/messages/{reference}")
def message(request: Request, access: SignedIn, reference: str) -> Response:
    return render(request, "message", message=explain.explain(access.context, reference))


@router.get("/failures")
def failures(request: Request, access: SignedIn) -> Response:
    return render(
        request, "failures", groups=status.failure_groups(access.context), now=access.context.database.run(db_now)
    )


@router.get("/providers")
def providers(request: Request, access: SignedIn) -> Response:
    read = access.context.database.run
    return render(request, "providers", fleet=read(fleet.read, access.context), accounts=read(accounts.list_all))


@router.get("/workers")
def workers(request: Request, access: SignedIn) -> Response:
    return render(request, "workers", fleet=access.context.database.run(fleet.read, access.context))


@router.get("/runs")
def latest_runs(request: Request, access: SignedIn) -> Response:
    database = access.context.database
    return render(request, "runs", runs=database.run(runs.latest, PAGE), now=database.run(db_now))


@router.get("/runs/{run_id}")
def run(request: Request, access: SignedIn, run_id: int) -> Response:
    read = access.context.database.run
    return render(request, "run", run=read(runs.get, run_id), left=read(runs.count_waiting, run_id), now=read(db_now))


@router.get("/audit")
def audit(
    request: Request, access: SignedIn, actor: str = "", action: str = "", before_id: int | None = None
) -> Response:
    entries = search.audit_trail(
        access.context, PAGE + 1, actor=actor.strip(), action=action.strip(), before_id=before_id
    )
    older = entries[PAGE - 1].id if len(entries) > PAGE else None
    return render(request, "audit", entries=entries[:PAGE], older=older, actor=actor, action=action)
