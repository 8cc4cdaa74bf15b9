"""Access tokens for XOAUTH2, by the client credentials grant (RFC 6749, 4.4)."""

import asyncio
from time import monotonic

import aiohttp
import msgspec

from outboxd.config.providers import SmtpSettings
from outboxd.delivery.results import Hint
from outboxd.net.errors import CannotConnect, why_no_connection
from outboxd.net.http import open_client, read_start
from outboxd_worker.providers.replies import one_line

USABLE_SHARE_OF_LIFETIME = 0.9


class TokenResponse(msgspec.Struct):
    access_token: str = ""
    expires_in: float = 300
    error: str = ""
    error_description: str = ""


class RelayTokens:
    """One token for all of a provider's connections."""

    def __init__(self, settings: SmtpSettings) -> None:
        assert settings.oauth_token_url
        assert settings.oauth_client_secret
        self._url = settings.oauth_token_url
        self._secret = settings.oauth_client_secret.get_secret_value()
        self._form = {
            "grant_type": "client_credentials",
            "client_id": settings.oauth_client_id,
            "client_secret": self._secret,
            "scope": settings.oauth_scope,
        }
        self._timeout_seconds = settings.connect_timeout_seconds
        self._lock = asyncio.Lock()
        self._token, self._good_until = "", 0.0

    async def get(self) -> str:
        try:
            async with asyncio.timeout(self._timeout_seconds), self._lock:
                if not self._token or monotonic() >= self._good_until:
                    response = await self._request()
                    self._token = response.access_token
                    self._good_until = monotonic() + response.expires_in * USABLE_SHARE_OF_LIFETIME
                return self._token
        except (aiohttp.ClientError, OSError) as error:
            raise CannotConnect(f"No OAuth token. {why_no_connection(error)}", Hint.LOGIN_FAILED) from None

    def forget(self, token: str) -> None:
        if token == self._token:
            self._token = ""

    async def _request(self) -> TokenResponse:
        async with open_client() as client, client.post(self._url, data=self._form, allow_redirects=False) as reply:
            body = await read_start(reply)
        try:
            response = msgspec.json.decode(body, type=TokenResponse, strict=False)
        except (ValueError, RecursionError):
            words = f"No OAuth token. The answer (HTTP {reply.status}) cannot be read"
            raise CannotConnect(words, Hint.LOGIN_FAILED) from None
        if reply.status != 200 or not response.access_token:
            words = f"No OAuth token. HTTP {reply.status} {response.error}: {response.error_description}"
            raise CannotConnect(one_line(words, [self._secret]), Hint.LOGIN_FAILED)
        return response
