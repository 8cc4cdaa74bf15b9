"""A first look at a request's credential, before its body is read. The transaction that acts checks it again."""

import asyncio
import time
from functools import partial

from starlette.requests import Request

from outboxd.auth.principal import Caller, hash_secret
from outboxd.errors import Forbidden, Unauthorized
from outboxd.store.db.engine import AsyncDatabase
from outboxd.store.identity import credentials

TURN_SECONDS = 2


class Gatekeeper:
    """A credential in use is looked up once a turn. Requests share that look-up, and use the last until it is done."""

    def __init__(self, database: AsyncDatabase) -> None:
        self._database = database
        self._turn = 0
        self._look_ups: dict[str, asyncio.Task[Caller]] = {}
        self._last_turns: dict[str, asyncio.Task[Caller]] = {}

    async def caller(self, request: Request) -> Caller:
        caller = await self._look_up(request.headers.get("authorization", ""))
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

    def _look_up(self, authorization: str) -> asyncio.Task[Caller]:
        if (turn := int(time.monotonic() / TURN_SECONDS)) != self._turn:
            self._last_turns = self._look_ups if turn == self._turn + 1 else {}
            self._turn, self._look_ups = turn, {}
        if (look_up := self._look_ups.get(authorization)) is None:
            secret_hash = hash_secret(bearer_secret(authorization))
            look_up = asyncio.create_task(self._database.run(credentials.authenticate, secret_hash))
            look_up.add_done_callback(partial(self._forget_if_failed, authorization))
            self._look_ups[authorization] = look_up
        return look_up if look_up.done() else self._last_turns.get(authorization, look_up)

    def _forget_if_failed(self, authorization: str, look_up: asyncio.Task[Caller]) -> None:
        if look_up.cancelled() or look_up.exception():
            self._look_ups.pop(authorization, None)
            self._last_turns.pop(authorization, None)


def bearer_secret(authorization: str) -> str:
    match authorization.split():
        case [scheme, secret] if scheme.lower() == "bearer":
            return secret
    raise Unauthorized("Send the header `Authorization: Bearer KEY`.")
