"""The statistics, in the admin API and as a page of the console."""

from fastapi import APIRouter, Request, Response

from outboxd.errors import InvalidFields, NotFound
from outboxd.oncall import stats
from outboxd.oncall.stats import StatsQuery
from outboxd.store.counts import OUTCOMES
from outboxd_api.admin import parameters
from outboxd_api.admin.access import AsViewer, SignedIn, serves_limited_viewers
from outboxd_api.admin.api_router import ApiRouter
from outboxd_api.admin.console.rendering import PageRoute, render

api = ApiRouter("On-call")
pages = APIRouter(route_class=PageRoute)

MAX_ROWS_SHOWN = 1000


@api.get("/stats")
@serves_limited_viewers
def get_stats(context: AsViewer, query: StatsQuery) -> stats.Stats:
    return stats.read(context, query)


@pages.get("/stats")
@serves_limited_viewers
def stats_page(request: Request, access: SignedIn) -> Response:
    query, found, error = parameters.read(request.query_params, StatsQuery), None, None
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
        accounts=access.context.database.run(access.context.accounts),
    )
