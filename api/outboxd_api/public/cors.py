"""Lets pages on accounts' origins read our answers. Which account allows which origin is the gatekeeper's check."""

import contextlib
import time

from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from outboxd.errors import DatabaseError
from outboxd.store.db.engine import AsyncDatabase
from outboxd.store.identity import accounts

REMEMBER_SECONDS = 2

_PREFLIGHT = {
    "Access-Control-Allow-Methods": "GET, POST",
    "Access-Control-Allow-Headers": "Authorization, Content-Type, Idempotency-Key",
    "Access-Control-Max-Age": "600",
}
_EXPOSED = b"Idempotency-Replayed, Location, ETag, Request-Id, Retry-After"


class Cors:
    def __init__(self, app: ASGIApp, database: AsyncDatabase) -> None:
        self._app, self._database = app, database
        self._origins: frozenset[str] = frozenset()
        self._forget_at = 0.0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        origin = dict(scope.get("headers", ())).get(b"origin", b"").decode("latin-1")
        if origin and scope["path"].startswith("/static/"):
            allowed = "*"
        elif origin and origin in await self._known_origins():
            allowed = origin
        else:
            return await self._app(scope, receive, send)

        async def send_allowed(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [
                    *message["headers"],
                    (b"access-control-allow-origin", allowed.encode()),
                    (b"access-control-expose-headers", _EXPOSED),
                    (b"vary", b"Origin"),
                ]
            await send(message)

        app = Response(status_code=204, headers=_PREFLIGHT) if scope["method"] == "OPTIONS" else self._app
        return await app(scope, receive, send_allowed)

    async def _known_origins(self) -> frozenset[str]:
        if time.monotonic() > self._forget_at:
            # With the database away, the last list lets a page read its 503.
            with contextlib.suppress(DatabaseError):
                self._origins = await self._database.run(accounts.cors_origins)
            self._forget_at = time.monotonic() + REMEMBER_SECONDS
        return self._origins
