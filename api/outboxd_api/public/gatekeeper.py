"""A first look at a request's credential, before its body is read. The transaction that acts checks it again."""

import asyncio
import time

from starlette.requests import Request

from outboxd.callers import Caller, hash_secret
from outboxd.errors import Forbidden, Unauthorized
from outboxd.store import credentials
from outboxd.store.database import AsyncDatabase

REMEMBER_SECONDS = 2


class Gatekeeper:
    def __init__(self, database: AsyncDatabase) -> None:
        self._database = database
        self._seen: dict[str, asyncio.Task[Caller]] = {}
        self._forget_at = 0.0

    async def caller(self, request: Request) -> Caller:
        if (now := time.monotonic()) > self._forget_at:
            self._seen, self._forget_at = {}, now + REMEMBER_SECONDS
        authorization = request.headers.get("authorization", "")
        # Requests that come together share one look-up.
        if (look_up := self._seen.get(authorization)) is None:
            secret_hash = hash_secret(bearer_secret(authorization))
            look_up = asyncio.create_task(self._database.run(credentials.authenticate, secret_hash))
            self._seen[authorization] = look_up
        try:
            caller = await look_up
        except Exception:
            self._seen.pop(authorization, None)
            raise
        request.scope["log"]["account"] = caller.account
        origin = request.headers.get("origin")
        if origin and origin not in caller.cors_origins and origin.partition("://")[2] != request.headers.get("host"):
            raise Forbidden("This account does not allow requests from this page's origin.")
        return caller

    async def key_holder(self, request: Request) -> Caller:
        caller = await self.caller(request)
        if caller.user:
            raise Forbidden("A browser token can only post a message and read its own receipts.")
        return caller


def bearer_secret(authorization: str) -> str:
    match authorization.split():
        case [scheme, secret] if scheme.lower() == "bearer":
            return secret
    raise Unauthorized("Send the header `Authorization: Bearer KEY`.")
