"""Sends requests through the proxy that HTTPS_PROXY, HTTP_PROXY or ALL_PROXY names, unless NO_PROXY lists the host.

aiohttp's own `trust_env` is not used. It also sends logins from ~/.netrc, knows no address ranges in NO_PROXY, and
silently goes direct when it cannot use a proxy.
"""

import contextlib
import ipaddress
import re
from typing import NoReturn
from urllib.request import getproxies_environment

import aiohttp
from yarl import URL

LOOPBACK = ("localhost", "127.0.0.0/8", "::1")


class Proxies:
    def __init__(self) -> None:
        self._by_scheme = getproxies_environment()
        self._exempt = self._by_scheme.get("no", "").lower().replace(",", " ").split()

    def for_url(self, url: URL) -> URL | None:
        """Return the proxy for a URL, or None to go direct. Raise ValueError if the variable names no HTTP proxy."""
        scheme = url.scheme if url.scheme in self._by_scheme else "all"
        given = self._by_scheme.get(scheme, "").strip()
        if not given or any(_matches(entry, url) for entry in self._exempt):
            return None
        proxy = _parse_proxy(given)
        # A proxy on another machine cannot reach this one's loopback, and plain HTTP would show it a secret.
        if _is_loopback(url) and not (proxy and _is_loopback(proxy)):
            return None
        if not proxy:
            raise ValueError(f"{scheme.upper()}_PROXY must be an HTTP proxy's URL, such as http://proxy:3128")
        return proxy

    async def route(self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        """An aiohttp middleware. Its errors name the proxy as the cause, and never quote its URL or password."""
        try:
            proxy = self.for_url(request.url)
        except ValueError as error:
            _fail(request, str(error))
        if not proxy:
            return await send(request)
        request.update_proxy(proxy, None, None)
        try:
            return await send(request)
        except aiohttp.ClientHttpProxyError as error:
            _fail(request, f"the proxy answered HTTP {error.status}")
        except aiohttp.ClientConnectorDNSError:
            _fail(request, "the proxy's host cannot be looked up")
        except aiohttp.ClientProxyConnectionError:
            _fail(request, "the proxy cannot be reached")


def _fail(request: aiohttp.ClientRequest, reason: str) -> NoReturn:
    """Raise the error that tells callers that nothing was sent."""
    cause = OSError(reason)
    raise aiohttp.ClientConnectorError(request.connection_key, cause) from cause


def _parse_proxy(given: str) -> URL | None:
    with contextlib.suppress(ValueError):
        proxy = URL(given if "://" in given else f"http://{given}")
        if proxy.scheme in ("http", "https") and proxy.host:
            return proxy
    return None


def _is_loopback(url: URL) -> bool:
    return any(_matches(entry, url) for entry in LOOPBACK)


def _matches(entry: str, url: URL) -> bool:
    """Match one entry of NO_PROXY: `*`, an address, a range, or a domain with its subdomains. It may end in a port."""
    if with_port := re.fullmatch(r"(\[.*\]|[^:]*):([0-9]+)", entry):
        return int(with_port[2]) == url.port and _matches(with_port[1], url)
    host = (url.raw_host or "").rstrip(".")
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return entry == "*" or f".{host}".endswith(f".{entry.strip('*.')}")
    try:
        return address in ipaddress.ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        return entry == "*"
