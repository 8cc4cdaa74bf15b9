"""The console's pages that only read."""

from datetime import timedelta
from typing import Literal

from fastapi import APIRouter, Request, Response

from outboxd.delivery.model import RecipientState, State
from outboxd.errors import InvalidFields, NotFound, WrongState
from outboxd.oncall import explain, fleet, search, stats, status, trail
from outboxd.oncall.bulk import reports
from outboxd.oncall.context import AdminContext
from outboxd.oncall.stats import StatsQuery
from outboxd.oncall.trail import AuditFilter
from outboxd.store import pauses
from outboxd.store.counts import OUTCOMES
from outboxd.store.db import db_now
from outboxd.store.reports import samples
from outboxd.store.reports.message_filter import MessageFilter
from outboxd_api.admin import parameters
from outboxd_api.admin.access import SignedIn, serves_limited_viewers
from outboxd_api.admin.console import charts
from outboxd_api.admin.console.rendering import PageRoute, redirect, render

router = APIRouter(route_class=PageRoute)

PAGE = 50
MAX_STATS_ROWS = 1000


@router.get("/")
@serves_limited_viewers
def overview(
    request: Request, access: SignedIn, period: Literal["1h", "6h", "24h", "7d"] = "1h", live: bool = False
) -> Response:
    if access.operator.accounts is not None:
        return redirect("/messages")
    series = access.context.database.run(samples.series, *charts.PERIODS[period])
    drawn = charts.charts(series, charts.PERIODS[period])
    found = status.read(access.context)
    minute_ago = (found.at - timedelta(minutes=1)).isoformat()
    return render(
        request,
        "overview",
        found=found,
        minute_ago=minute_ago,
        charts=drawn,
        period=period,
        periods=charts.PERIODS,
        live=live,
    )


@router.get("/messages")
@serves_limited_viewers
def find_messages(request: Request, access: SignedIn, find: str = "", cursor: str | None = None) -> Response:
    """List messages. `find` is the search box, which takes any ID, an address, a domain or metadata."""
    context, filters = access.context, MessageFilter()
    results, error = None, None
    try:
        filters = parameters.read(request.query_params, MessageFilter)
        if find.strip():
            filters = context.database.run(search.interpret, find, context.only_accounts)
        results = search.search(context, filters, PAGE, cursor, with_total=True)
        if find.strip() and filters.ids and results.total == 1:
            return redirect(f"/messages/{results.messages[0].id}")
    except (InvalidFields, NotFound) as refusal:
        error = refusal
    return render(
        request,
        "messages",
        error,
        results=results,
        filters=filters,
        states=list(State),
        recipient_states=list(RecipientState),
        accounts=context.database.run(context.accounts),
        fleet=context.database.run(fleet.read, context),
    )


@router.get("/messages/{reference}")
@serves_limited_viewers
def message(request: Request, access: SignedIn, reference: str) -> Response:
    return render(request, "message", message=explain.explain(access.context, reference))


@router.get("/failures")
def failures(request: Request, access: SignedIn) -> Response:
    return render(
        request, "failures", groups=status.failure_groups(access.context), now=access.context.database.run(db_now)
    )


@router.get("/stats")
@serves_limited_viewers
def show_stats(request: Request, access: SignedIn) -> Response:
    query, found, error = parameters.read(request.query_params, StatsQuery), None, None
    try:
        found = stats.read(access.context, query)
    except (InvalidFields, NotFound) as refusal:
        error = refusal
    return render(
        request,
        "stats",
        error,
        query=query,
        found=found,
        stats=stats,
        outcomes=OUTCOMES,
        max_rows=MAX_STATS_ROWS,
        accounts=access.context.database.run(access.context.accounts),
    )


@router.get("/providers")
def providers(request: Request, access: SignedIn) -> Response:
    return render_providers(request, access.context)


def render_providers(request: Request, context: AdminContext, error: WrongState | None = None) -> Response:
    read = context.database.run
    # The versions come first, so that a form's version is never newer than the state shown beside it.
    versions = {one.name: one.version for one in read(pauses.list_all, "provider")}
    accounts, snapshot = read(pauses.list_all, "account"), read(fleet.read, context)
    return render(request, "providers", error, versions=versions, accounts=accounts, fleet=snapshot)


@router.get("/workers")
def workers(request: Request, access: SignedIn) -> Response:
    return render(request, "workers", fleet=access.context.database.run(fleet.read, access.context))


@router.get("/runs")
def latest_runs(request: Request, access: SignedIn) -> Response:
    database = access.context.database
    return render(request, "runs", runs=database.run(reports.latest, PAGE), now=database.run(db_now))


@router.get("/runs/{run_id}")
def run(request: Request, access: SignedIn, run_id: int) -> Response:
    read = access.context.database.run
    return render(request, "run", run=read(reports.report, run_id), now=read(db_now))


@router.get("/audit")
def audit(request: Request, access: SignedIn) -> Response:
    entries, error = [], None
    try:
        wanted = parameters.read(request.query_params, AuditFilter)
        entries = access.context.database.run(trail.search, wanted, PAGE + 1)
    except (InvalidFields, NotFound, WrongState) as refusal:
        error = refusal
    older = entries[PAGE - 1].id if len(entries) > PAGE else None
    return render(request, "audit", error, entries=entries[:PAGE], older=older)
