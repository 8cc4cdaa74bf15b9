"""The statistics, in the admin API and as a page of the console."""

from fastapi import APIRouter, Request, Response

from outboxd.errors import InvalidFields, NotFound
from outboxd.oncall import stats
from outboxd.oncall.stats import StatsQuery
from outboxd.store.counts import OUTCOMES
from outboxd.store.identity import accounts
from outboxd_api.admin import parameters
from outboxd_api.admin.access import OperatorAuth, SignedIn
from outboxd_api.admin.console.rendering import PageRoute, render
from outboxd_api.http.responses import json_response

api = APIRouter(prefix="/v1")
pages = APIRouter(route_class=PageRoute)

MAX_ROWS_SHOWN = 1000


@api.get("/stats")
def get_stats(access: OperatorAuth, request: Request) -> Response:
    return json_response(stats.read(access.context, _query(request)), headers={"Cache-Control": "no-store"})


@pages.get("/stats")
def stats_page(request: Request, access: SignedIn) -> Response:
    query, found, error = _query(request), None, None
    try:
        found = stats.read(access.context, query)
    except (InvalidFields, NotFound) as refusal:
        error = refusal
    return render(
        request,
        "stats",
        error.status if error else 200,
        query=query,
        found=found,
        error=error,
        stats=stats,
        outcomes=OUTCOMES,
        max_rows=MAX_ROWS_SHOWN,
        accounts=access.context.database.run(accounts.list_all),
    )


def _query(request: Request) -> StatsQuery:
    given = {name: value for name, value in request.query_params.items() if value.strip()}
    if by := request.query_params.getlist("by"):
        given["by"] = ",".join(by)
    return parameters.convert(given, StatsQuery)
