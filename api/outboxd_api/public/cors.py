"""Lets pages on accounts' origins read our responses. `AuthCache` checks that the origin is this account's."""

import asyncio
import contextlib
import time

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from outboxd.errors import DatabaseError
from outboxd.store.db import AsyncDatabase
from outboxd.store.identity import accounts
from outboxd_api.http.headers import headers_of
from outboxd_api.http.path_prefix import route_path

CACHE_SECONDS = 2


class Cors(CORSMiddleware):
    """Starlette's middleware, with the allowed origins read from the database."""

    def __init__(self, app: ASGIApp, database: AsyncDatabase) -> None:
        super().__init__(
            app,
            allow_methods=["GET", "POST"],
            allow_headers=["Authorization", "Idempotency-Key", "traceparent", "tracestate"],
            expose_headers=["Idempotency-Replayed", "Location", "ETag", "Request-Id", "Retry-After"],
        )
        self._for_anyone = CORSMiddleware(app, allow_origins=["*"])
        self._database, self._stale_at = database, 0.0
        self._refreshing = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if b"origin" not in headers_of(scope):
            return await self.app(scope, receive, send)
        if route_path(scope).startswith("/static/"):
            return await self._for_anyone(scope, receive, send)
        if time.monotonic() > self._stale_at:
            async with self._refreshing:
                await self._refresh()
        return await super().__call__(scope, receive, send)

    async def _refresh(self) -> None:
        if time.monotonic() > self._stale_at:  # Unless the request before this one has just done it.
            # While the database is down, the last list lets a page read its 503.
            with contextlib.suppress(DatabaseError):
                self.allow_origins = await self._database.run(accounts.cors_origins)
            self._stale_at = time.monotonic() + CACHE_SECONDS
