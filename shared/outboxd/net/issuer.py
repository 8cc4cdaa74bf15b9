"""Keeps an issuer's signing keys, and checks tokens against them."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import NoReturn

from joserfc.jwk import Key

from outboxd.auth.jwts import Jwt
from outboxd.config.issuers import IssuerSettings
from outboxd.errors import InvalidToken, IssuerUnavailable, Unavailable
from outboxd.net import discovery
from outboxd.net.discovery import Metadata
from outboxd.net.tls import tls_context
from outboxd.runtime.logs import log

FETCH_GAP_SECONDS = 2  # However many unknown keys are named, the issuer is asked no more often than this.
MAX_WAIT_SECONDS = 4
MAX_WAITING = 500


class Issuer:
    """The keys last fetched stay in use for as long as the issuer is down."""

    def __init__(self, settings: IssuerSettings) -> None:
        tls_context(settings.ca_file)  # Refuse a bad file at start-up.
        self.settings = settings
        self.keys: dict[str, Key] = {}
        self._metadata: Metadata | None = None
        self._wanted = asyncio.Event()
        self._fetched = asyncio.Condition()
        self._waiting = 0
        # Fetches are numbered. These are the last to begin, to end and to succeed.
        self._begun = self._ended = self._succeeded = 0

    async def verify(self, token: Jwt) -> str:
        """Return the name in `keys` of the key that signed a token.

        Only keys fetched after the token came can show that it is not the issuer's. Without those, raise Unavailable.
        """
        named = token.payload.get("iss")
        if not isinstance(named, str) or named.rstrip("/") != self.settings.issuer:
            raise InvalidToken("This token is from another issuer.")
        signer = token.signer(self.keys)
        if not signer and not self._knows(token.header.kid):
            await self._fetch_until(lambda: self._knows(token.header.kid))
            signer = token.signer(self.keys)
        if not signer:
            raise InvalidToken("This token is not signed by a current key of the issuer.")
        if named != (await self.metadata()).issuer:  # The setting may differ by a final slash, but a token may not.
            raise InvalidToken("This token is from another issuer.")
        return signer

    async def metadata(self) -> Metadata:
        while not self._metadata:
            await self._fetch_until(lambda: self._metadata is not None)
        return self._metadata

    async def refresh_forever(self) -> NoReturn:
        while True:
            self._wanted.clear()
            self._begun += 1
            if await self._fetch():
                self._succeeded = self._begun
            self._ended = self._begun
            async with self._fetched:
                self._fetched.notify_all()
            await asyncio.sleep(FETCH_GAP_SECONDS)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self.settings.refresh_seconds - FETCH_GAP_SECONDS):
                    await self._wanted.wait()

    async def _fetch(self) -> bool:
        try:
            metadata = await discovery.discover(self.settings)
            keys = await discovery.fetch_keys(self.settings, metadata)
        except IssuerUnavailable as error:
            log.warning("issuer.unavailable", issuer=self.settings.issuer, cause=str(error))
            return False
        if keys.keys() != self.keys.keys():
            log.info("issuer.keys_changed", issuer=self.settings.issuer, key_ids=[key.kid for key in keys.values()])
        self._metadata, self.keys = metadata, keys
        return True

    def _knows(self, key_id: str | None) -> bool:
        return key_id is not None and any(key.kid == key_id for key in self.keys.values())

    async def _fetch_until(self, is_enough: Callable[[], bool]) -> None:
        """Wait until we have enough, or a fetch that begins after this call succeeds. Otherwise raise Unavailable."""
        fetch = self._begun + 1
        if self._waiting < MAX_WAITING:
            self._waiting += 1
            self._wanted.set()
            try:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(MAX_WAIT_SECONDS), self._fetched:
                        await self._fetched.wait_for(lambda: is_enough() or self._ended >= fetch)
            finally:
                self._waiting -= 1
        if not is_enough() and self._succeeded < fetch:
            raise Unavailable("The issuer's keys cannot be fetched just now. Try again, or use a key.")
