"""The HTTP client for providers, webhooks and the OAuth issuer."""

import ssl
from importlib.metadata import version

import aiohttp

from outboxd.net.address_guard import AddressGuard
from outboxd.net.proxies import Proxies

MAX_RESPONSE_BYTES = 65_536


def open_client(tls: ssl.SSLContext | None = None, guard: AddressGuard | None = None) -> aiohttp.ClientSession:
    """Return a client with no cookies and no timeouts of its own. aiohttp never repeats a POST by itself."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=tls or True, limit=0, resolver=guard, use_dns_cache=not guard),
        headers={"User-Agent": f"outboxd/{version('outboxd')}"},
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(),
        middlewares=[Proxies().route, guard.check] if guard else [Proxies().route],
    )


async def read_start(response: aiohttp.ClientResponse, limit: int = MAX_RESPONSE_BYTES) -> bytes:
    """Read the body, up to about `limit` bytes."""
    body = b""
    while len(body) < limit and (more := await response.content.read(limit)):
        body += more
    return body
