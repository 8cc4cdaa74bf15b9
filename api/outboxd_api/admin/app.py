"""Assembles the console and the admin API."""

import contextlib
import functools
from collections.abc import AsyncIterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.middleware import Middleware
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from outboxd.config.settings import load_settings
from outboxd.net.code_flow import CodeFlow
from outboxd.oncall.context import AdminContext
from outboxd.services.commit_watch import CommitWatch
from outboxd.store.db import AsyncDatabase, Database
from outboxd_api.admin import openapi
from outboxd_api.admin.console import (
    accounts,
    forms,
    keys,
    pages,
    removal,
    rendering,
    sessions,
    sso,
    suppressions,
    webhooks,
)
from outboxd_api.admin.console import oauth_clients as oauth_client_forms
from outboxd_api.admin.console import streams as stream_forms
from outboxd_api.admin.routes import accounts as account_routes
from outboxd_api.admin.routes import keys as key_routes
from outboxd_api.admin.routes import oauth_clients as oauth_client_routes
from outboxd_api.admin.routes import oncall as oncall_routes
from outboxd_api.admin.routes import people as people_routes
from outboxd_api.admin.routes import sessions as session_routes
from outboxd_api.admin.routes import streams as stream_routes
from outboxd_api.admin.routes import suppressions as suppression_routes
from outboxd_api.admin.routes import webhooks as webhook_routes
from outboxd_api.admin.sampler import sample_forever
from outboxd_api.http import health
from outboxd_api.http.access_log import AccessLogMiddleware
from outboxd_api.http.problems import answer_with_problems
from outboxd_api.http.responses import json_response
from outboxd_api.http.serving import in_background

ROUTERS = (
    # The admin API
    oncall_routes.router,
    account_routes.router,
    stream_routes.router,
    oauth_client_routes.router,
    key_routes.router,
    webhook_routes.router,
    suppression_routes.router,
    session_routes.router,
    people_routes.router,
    # The console
    sessions.router,
    pages.router,
    forms.router,
    suppressions.router,
    accounts.router,
    keys.router,
    webhooks.router,
    stream_forms.router,
    removal.router,
    oauth_client_forms.router,
)


def create_app() -> FastAPI:
    settings = load_settings()
    background = AsyncDatabase(settings.database_url, prepared_statements=False)
    commit_watch = CommitWatch(background)
    flow = CodeFlow(settings.sso) if settings.sso else None

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Any]]:
        with Database(settings.database_url, prepared_statements=False) as database:
            issuer_loops = [flow.issuer.refresh_forever()] if flow else []
            async with in_background(sample_forever(background), commit_watch.probe_forever(), *issuer_loops):
                yield {
                    "context": AdminContext(
                        database,
                        settings.providers,
                        "admin",
                        allowlist=settings.allow_recipients,
                        webhook_networks=settings.webhook_allowed_networks,
                    ),
                    "sso": settings.sso,
                }
        await background.close()

    app = FastAPI(
        title="outboxd admin",
        description="Provisioning and on-call. It takes a key from `outboxd operators create`.",
        version=version("outboxd"),
        lifespan=lifespan,
        middleware=[Middleware(AccessLogMiddleware)],
        redirect_slashes=False,
        openapi_url=None,
    )
    for router in (*ROUTERS, health.router(commit_watch)):
        app.include_router(router)
    if flow:
        app.include_router(sso.router(flow))
    _serve_openapi(app)
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "console" / "static"))
    answer_with_problems(app)
    _show_browsers_a_page(app)
    return app


def _serve_openapi(app: FastAPI) -> None:
    document = functools.cache(lambda: openapi.document(app))

    @app.get("/openapi.json")
    def get_document() -> Response:
        return json_response(document())


def _show_browsers_a_page(app: FastAPI) -> None:
    """Answer an unknown address with a page if the caller is a browser, and otherwise with a problem document."""
    as_problem: Any = app.exception_handlers[HTTPException]

    @app.exception_handler(HTTPException)
    async def no_such_route(request: Request, error: HTTPException) -> Any:
        if "text/html" in request.headers.get("accept", ""):
            return await run_in_threadpool(rendering.no_such_page, request)
        return await as_problem(request, error)
