"""Assembles the console and the admin API."""

import contextlib
from collections.abc import AsyncIterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.middleware import Middleware
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from outboxd.config.settings import load_settings
from outboxd.oncall.context import AdminContext
from outboxd.services.commit_watch import CommitWatch
from outboxd.store.db import AsyncDatabase, Database
from outboxd_api.admin import json_api, stats_routes
from outboxd_api.admin.console import forms, pages, rendering, sessions, suppressions
from outboxd_api.admin.sampler import sample_forever
from outboxd_api.http import health
from outboxd_api.http.access_log import AccessLogMiddleware
from outboxd_api.http.problems import answer_with_problems
from outboxd_api.http.serving import in_background


def create_app() -> FastAPI:
    settings = load_settings()
    background = AsyncDatabase(settings.database_url, prepared_statements=False)
    commit_watch = CommitWatch(background)

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Any]]:
        with Database(settings.database_url, prepared_statements=False) as database:
            async with in_background(sample_forever(background), commit_watch.probe_forever()):
                yield {"context": AdminContext(database, settings.providers, "admin")}
        await background.close()

    app = FastAPI(
        title="outboxd admin",
        version=version("outboxd"),
        lifespan=lifespan,
        middleware=[Middleware(AccessLogMiddleware)],
        redirect_slashes=False,
        openapi_url=None,
    )
    for router in (json_api.router, sessions.router, pages.router, forms.router, health.router(commit_watch)):
        app.include_router(router)
    for router in (stats_routes.api, stats_routes.pages, suppressions.router):
        app.include_router(router)
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "console" / "static"))
    answer_with_problems(app)
    _show_browsers_a_page(app)
    return app


def _show_browsers_a_page(app: FastAPI) -> None:
    """Answer an unknown address with a page if the caller is a browser, and otherwise with a problem document."""
    as_problem: Any = app.exception_handlers[HTTPException]

    @app.exception_handler(HTTPException)
    async def no_such_route(request: Request, error: HTTPException) -> Any:
        if "text/html" in request.headers.get("accept", ""):
            return await run_in_threadpool(rendering.no_such_page, request)
        return await as_problem(request, error)
