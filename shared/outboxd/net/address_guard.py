"""Keeps an HTTP client from reaching any address that `public_addresses` refuses."""

import asyncio
import socket
from collections.abc import Sequence

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult

from outboxd.net import public_addresses
from outboxd.net.public_addresses import Address, Network


class AddressGuard(AbstractResolver):
    """It is the client's resolver, so a connection goes to the very addresses that were checked.

    It is also a middleware, for the two cases in which aiohttp does not look the host up: an address in the URL, and a
    request to a proxy. One guard serves one URL at a time.
    """

    def __init__(self, allowed: Sequence[Network]) -> None:
        self._allowed = allowed
        self._proxy_host: str | None = None

    async def check(self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        host = request.url.raw_host or ""
        self._proxy_host = request.proxy.raw_host if request.proxy else None
        try:
            if request.proxy or public_addresses.parse_literal(host):
                await self._addresses(host)
        except OSError as error:
            raise aiohttp.ClientConnectorError(request.connection_key, error) from error
        return await send(request)

    async def resolve(self, host: str, port: int = 0, family: int = socket.AF_UNSPEC) -> list[ResolveResult]:
        if host == self._proxy_host:  # The operator chose it, and it is usually private.
            return await aiohttp.ThreadedResolver().resolve(host, port, socket.AF_UNSPEC)
        return [
            ResolveResult(
                hostname=host,
                host=str(address),
                port=port,
                family=socket.AF_INET if address.version == 4 else socket.AF_INET6,
                proto=0,
                flags=socket.AI_NUMERICHOST,
            )
            for address in await self._addresses(host)
        ]

    async def close(self) -> None:
        pass

    async def _addresses(self, host: str) -> list[Address]:
        return await asyncio.to_thread(public_addresses.resolve, host, self._allowed)
