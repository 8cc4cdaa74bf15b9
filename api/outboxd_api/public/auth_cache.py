"""Checks a request's credential before its body is read. The transaction that acts checks it again."""

import asyncio
import time
from functools import partial
from typing import TYPE_CHECKING

from starlette.requests import Request

from outboxd.auth.principal import Principal
from outboxd.auth.secrets import hash_secret
from outboxd.errors import Forbidden, Unauthorized
from outboxd.services.authenticate import require_valid
from outboxd_api.http.bearer import bearer_secret
from outboxd_api.http.headers import headers_of
from outboxd_api.public.batched_lookups import BatchedLookups

if TYPE_CHECKING:
    from outboxd_api.public.access_tokens import AccessTokens

CACHE_SECONDS = 2
MANY_BAD_KEYS = 200  # In that time.
BAD_KEY_DELAY_SECONDS = 0.5

Credential = str | bytes  # An Authorization header, or the hash that an access token stands for.


class AuthCache:
    """Looks each credential up once in CACHE_SECONDS. Requests use the previous result until the new one is there."""

    def __init__(
        self, credentials: BatchedLookups[bytes, Principal], access_tokens: "AccessTokens | None" = None
    ) -> None:
        self._credentials, self._access_tokens = credentials, access_tokens
        self._period = self._bad_keys = 0
        self._lookups: dict[Credential, asyncio.Task[Principal]] = {}
        self._previous_lookups: dict[Credential, asyncio.Task[Principal]] = {}

    async def principal(self, request: Request) -> Principal:
        headers = headers_of(request.scope)
        authorization = headers.get(b"authorization", b"").decode("latin-1")
        try:
            if self._access_tokens and "." in authorization:  # None of our own secrets has a dot.
                principal = await self._of_access_token(self._access_tokens, authorization)
            else:
                principal = require_valid(await self._authenticate(authorization))
        except Unauthorized:
            self._bad_keys += 1
            if self._bad_keys > MANY_BAD_KEYS:  # A late answer slows a flood.
                await asyncio.sleep(BAD_KEY_DELAY_SECONDS)
            raise
        request.scope["principal"] = principal
        request.scope["log"]["account"] = principal.account
        origin = headers.get(b"origin", b"").decode("latin-1")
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
            raise Forbidden("A user's token can only post a message and read its own receipts.")
        return principal

    async def of_secret(self, secret: str) -> Principal:
        """Return the principal of a secret that did not come in a request. Cancelling this stops no other's lookup."""
        lookup = self._authenticate(f"Bearer {secret}")
        return require_valid(lookup.result() if lookup.done() else await asyncio.shield(lookup))

    async def _of_access_token(self, tokens: "AccessTokens", authorization: str) -> Principal:
        secret_hash = await tokens.secret_hash(authorization)
        try:
            return await self._authenticate(secret_hash)
        except Unauthorized:  # Its client may have been given a new credential.
            tokens.forget(authorization)
            return await self._authenticate(await tokens.secret_hash(authorization))

    def _authenticate(self, credential: Credential) -> asyncio.Task[Principal]:
        if (period := int(time.monotonic() / CACHE_SECONDS)) != self._period:
            self._previous_lookups = self._lookups if period == self._period + 1 else {}
            self._period, self._lookups, self._bad_keys = period, {}, 0
        if (lookup := self._lookups.get(credential)) is None:
            lookup = asyncio.create_task(self._look_up(credential))
            lookup.add_done_callback(partial(self._forget_if_failed, credential))
            self._lookups[credential] = lookup
        return lookup if lookup.done() else self._previous_lookups.get(credential, lookup)

    async def _look_up(self, credential: Credential) -> Principal:
        secret_hash = credential if isinstance(credential, bytes) else hash_secret(bearer_secret(credential))
        return require_valid(await self._credentials.find(secret_hash))

    def _forget_if_failed(self, credential: Credential, lookup: asyncio.Task[Principal]) -> None:
        if lookup.cancelled() or lookup.exception():
            self._lookups.pop(credential, None)
            self._previous_lookups.pop(credential, None)
