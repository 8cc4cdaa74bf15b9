"""Builds HTTP requests and maps transport errors, for both clients."""

import re
import ssl

import httpx

from outboxd_client.replies import NO_REPLY, NOT_CONNECTED
from outboxd_client.results import Problem
from outboxd_client.steps import Exchange

# Close idle connections well before the server (75 s) or a proxy does, so that no request races that close.
LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=4)

TIMED_OUT = Problem(NO_REPLY, "No whole reply came in time.")


class Endpoint:
    def __init__(self, url: str, ssl_context: ssl.SSLContext | None) -> None:
        self._base = url.strip().rstrip("/")
        if not re.fullmatch(r"(?i)https?://[^\s/?#@]+(/[^\s?#]*)?", self._base):
            raise ValueError("The URL must look like https://outboxd.example.com, with no password or query.")
        self._messages_url = httpx.URL(f"{self._base}/v1/messages")  # Parsed once: it is slow.
        self.ssl_context = ssl_context or httpx.create_ssl_context()

    def request(self, exchange: Exchange, secret: str) -> httpx.Request:
        headers = {"Authorization": f"Bearer {secret}", "User-Agent": "outboxd-client-python"}
        if exchange.body is not None:
            headers["Content-Type"] = "application/json"
        if exchange.key is not None:
            headers["Idempotency-Key"] = exchange.key
        url = self._messages_url if exchange.path == "/v1/messages" else self._base + exchange.path
        # httpx's timeouts are per read, so a slow reply can outlast them. Each client also times the whole exchange.
        timeout = dict.fromkeys(("connect", "read", "write", "pool"), exchange.timeout)
        return httpx.Request(
            exchange.method, url, headers=headers, content=exchange.body, extensions={"timeout": timeout}
        )


def checked_secret(given: str) -> str:
    if not re.fullmatch(r"[!-~]+", secret := given.strip()):
        raise ValueError("The API key is empty, or holds a character that no key has.")
    return secret


def no_token(error: Exception) -> Problem:
    """Nothing was sent, and the issuer may soon be back, so the call goes on as it does after a failed connection."""
    return Problem(NOT_CONNECTED, f"The function that supplies the access token failed ({type(error).__name__}).")


def problem_from(error: Exception) -> Problem:
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
        return Problem(NOT_CONNECTED, f"Cannot connect: {str(error) or 'timed out'}.")
    if isinstance(error, httpx.TimeoutException | TimeoutError):
        return TIMED_OUT
    return Problem(NO_REPLY, f"The connection failed before a whole reply came ({type(error).__name__}).")
