"""Checks a request's credential before its body is read. The transaction that acts checks it again."""

import asyncio
import time
from functools import partial

from starlette.requests import Request

from outboxd.auth.principal import Principal
from outboxd.auth.secrets import hash_secret
from outboxd.errors import Forbidden
from outboxd.services.authenticate import authenticate
from outboxd.store.db import AsyncDatabase
from outboxd_api.http.bearer import bearer_secret

CACHE_SECONDS = 2


class AuthCache:
    """Looks each credential up once in CACHE_SECONDS. Requests use the previous result until the new one is there."""

    def __init__(self, database: AsyncDatabase) -> None:
        self._database = database
        self._period = 0
        self._lookups: dict[str, asyncio.Task[Principal]] = {}
        self._previous_lookups: dict[str, asyncio.Task[Principal]] = {}

    async def principal(self, request: Request) -> Principal:
        principal = await self._authenticate(request.headers.get("authorization", ""))
        request.scope["log"]["account"] = principal.account
        origin = request.headers.get("origin")
        if (
            origin
            and origin not in principal.cors_origins
            and origin.partition("://")[2] != request.headers.get("host")
            and request.headers.get("sec-fetch-site") != "same-origin"  # A proxy may have rewritten Host.
        ):
            raise Forbidden("This account does not allow requests from this page's origin.")
        return principal

    async def api_key_principal(self, request: Request) -> Principal:
        principal = await self.principal(request)
        if principal.user:
            raise Forbidden("A browser token can only post a message and read its own receipts.")
        return principal

    def _authenticate(self, authorization: str) -> asyncio.Task[Principal]:
        if (period := int(time.monotonic() / CACHE_SECONDS)) != self._period:
            self._previous_lookups = self._lookups if period == self._period + 1 else {}
            self._period, self._lookups = period, {}
        if (lookup := self._lookups.get(authorization)) is None:
            secret_hash = hash_secret(bearer_secret(authorization))
            lookup = asyncio.create_task(self._database.run(authenticate, secret_hash))
            lookup.add_done_callback(partial(self._forget_if_failed, authorization))
            self._lookups[authorization] = lookup
        return lookup if lookup.done() else self._previous_lookups.get(authorization, lookup)

    def _forget_if_failed(self, authorization: str, lookup: asyncio.Task[Principal]) -> None:
        if lookup.cancelled() or lookup.exception():
            self._lookups.pop(authorization, None)
            self._previous_lookups.pop(authorization, None)
