"""Assembles the public API."""

import contextlib
from collections.abc import AsyncIterator
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from fastapi.middleware import Middleware
from fastapi.staticfiles import StaticFiles
from starlette.types import ASGIApp

from outboxd.config.settings import load_settings
from outboxd.runtime.logs import configure_logs
from outboxd.services.source_poller import SourcePoller
from outboxd_api.http import health
from outboxd_api.http.access_log import AccessLogMiddleware
from outboxd_api.http.fast_route import FastRoute
from outboxd_api.http.problems import answer_with_problems
from outboxd_api.http.serving import in_background
from outboxd_api.public import openapi
from outboxd_api.public.auth_cache import AuthCache
from outboxd_api.public.cors import Cors
from outboxd_api.public.dependencies import Services
from outboxd_api.public.intake import Intake
from outboxd_api.public.pacing import AccountPacer
from outboxd_api.public.routes import events, history, messages, root, suppressions, tokens, unsubscribe

DESCRIPTION = """\
Post a message under an idempotency key. For one client and key, retries with the same body commit at most one
message and return the same receipt. Email itself is at-least-once: the message's history says when a copy is in doubt.
"""


def create_app() -> ASGIApp:
    settings = load_settings()
    configure_logs(settings.log_level)
    intake = Intake(settings)
    pools, commit_watch = intake.pools, intake.commit_watch

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Any]]:
        loops = intake.loops()
        for name, source in settings.sources.items():
            loops.append(SourcePoller(name, source, pools.sources, intake.writer.accept).run_forever())
        access_tokens = None
        if settings.oauth:
            from outboxd_api.public.access_tokens import AccessTokens  # Its libraries are slow to import.

            access_tokens = AccessTokens(settings.oauth, pools.access_tokens)
            loops += [access_tokens.issuer.refresh_forever(), access_tokens.lookups.look_up_forever()]
        async with in_background(*loops):
            auth_cache = AuthCache(intake.credentials, access_tokens)
            yield {"services": Services(pools.callers, auth_cache, intake.writer, AccountPacer())}
        await pools.close()

    app = FastAPI(
        title="outboxd",
        version=version("outboxd"),
        description=DESCRIPTION,
        lifespan=lifespan,
        middleware=[Middleware(AccessLogMiddleware), Middleware(Cors, pools.credentials)],
        generate_unique_id_function=lambda route: route.name,
        redirect_slashes=False,
        docs_url=None,  # Both viewers load their scripts from a CDN.
        redoc_url=None,
    )
    for router in (messages.router, history.router, tokens.router, suppressions.router, health.router(commit_watch)):
        app.include_router(router)
    app.include_router(events.router(pools.events, settings.provider_events))
    app.include_router(unsubscribe.router(pools.unsubscribes, settings.public_url))
    app.include_router(root.router)
    app.mount("/static/client", StaticFiles(packages=[("outboxd_browser", ".")]))
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))
    answer_with_problems(app)
    app.openapi = cache(lambda: openapi.document(app))  # type: ignore[method-assign]
    return FastRoute(app, messages.SINGLE_POST)
