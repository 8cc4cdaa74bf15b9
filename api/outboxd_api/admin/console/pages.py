"""The console's pages that only read."""

from typing import Literal

from fastapi import APIRouter, Request, Response
from msgspec import structs

from outboxd.delivery.model import State
from outboxd.errors import InvalidFields, NotFound
from outboxd.oncall import explain, fleet, search, status
from outboxd.oncall.filters import Filters
from outboxd.store.bulk import runs
from outboxd.store.db.modes import SEARCHING
from outboxd.store.identity import accounts
from outboxd.store.queue import deliveries
from outboxd.store.reports import samples
from outboxd_api.admin import parameters
from outboxd_api.admin.access import SignedIn
from outboxd_api.admin.console import charts
from outboxd_api.admin.console.rendering import PageRoute, redirect, render

router = APIRouter(route_class=PageRoute)

PAGE = 50


@router.get("/")
def overview(
    request: Request, visit: SignedIn, period: Literal["1h", "6h", "24h", "7d"] = "1h", live: bool = False
) -> Response:
    series = visit.desk.database.run(samples.series, *charts.PERIODS[period], mode=SEARCHING)
    drawn = charts.charts(series, charts.PERIODS[period])
    found = status.read(visit.desk)
    return render(request, "overview", found=found, charts=drawn, period=period, periods=charts.PERIODS, live=live)


@router.get("/messages")
def find_messages(request: Request, visit: SignedIn, find: str = "", cursor: str | None = None) -> Response:
    """`find` is the one box that takes any ID, key or address."""
    desk, filters = visit.desk, parameters.read(request.query_params, Filters)
    page, error = search.Page([], None), None
    try:
        if find := find.strip():
            named = search.search(desk, Filters(ids=[find]), 2).messages
            if len(named) == 1:
                return redirect(f"/messages/{named[0].id}")
            filters = structs.replace(filters, **{"recipient": find} if "@" in find and not named else {"ids": [find]})
        page = search.search(desk, filters, PAGE, cursor)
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
        accounts=desk.database.run(accounts.every),
        fleet=desk.database.run(fleet.read, desk),
    )


@router.get("/messages/{reference}")
def message(request: Request, visit: SignedIn, reference: str) -> Response:
    return render(request, "message", message=explain.explain(visit.desk, reference))


@router.get("/failures")
def failures(request: Request, visit: SignedIn) -> Response:
    return render(
        request, "failures", groups=status.failure_groups(visit.desk), now=visit.desk.database.run(deliveries.now)
    )


@router.get("/providers")
def providers(request: Request, visit: SignedIn) -> Response:
    desk = visit.desk
    return render(
        request, "providers", fleet=desk.database.run(fleet.read, desk), accounts=desk.database.run(accounts.every)
    )


@router.get("/workers")
def workers(request: Request, visit: SignedIn) -> Response:
    return render(request, "workers", fleet=visit.desk.database.run(fleet.read, visit.desk))


@router.get("/runs")
def latest_runs(request: Request, visit: SignedIn) -> Response:
    database = visit.desk.database
    return render(request, "runs", runs=database.run(runs.latest, PAGE), now=database.run(deliveries.now))


@router.get("/runs/{run_id}")
def run(request: Request, visit: SignedIn, run_id: int) -> Response:
    database = visit.desk.database
    found = database.run(runs.numbered, run_id)
    return render(
        request,
        "run",
        run=found,
        left=database.run(runs.left, run_id, mode=SEARCHING),
        now=database.run(deliveries.now),
    )


@router.get("/audit")
def audit(
    request: Request, visit: SignedIn, actor: str = "", action: str = "", before_id: int | None = None
) -> Response:
    entries = search.trail(visit.desk, PAGE + 1, actor=actor.strip(), action=action.strip(), before_id=before_id)
    older = entries[PAGE - 1].id if len(entries) > PAGE else None
    return render(request, "audit", entries=entries[:PAGE], older=older, actor=actor, action=action)
