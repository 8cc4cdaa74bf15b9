"""Requests to an OAuth issuer, and what it publishes: its metadata and its signing keys."""

import asyncio
import re
from typing import Any, TypeVar
from urllib.parse import urlsplit

import aiohttp
import msgspec
from joserfc.jwk import Key
from msgspec import Struct

from outboxd.auth.jwts import import_keys
from outboxd.config.issuers import OPENID_METADATA, IssuerSettings
from outboxd.config.urls import parse_secure_url
from outboxd.errors import IssuerUnavailable
from outboxd.net.errors import why_no_connection
from outboxd.net.http import open_client, read_start
from outboxd.net.tls import tls_context

TIMEOUT_SECONDS = 10
MAX_BYTES = 1024 * 1024

Document = TypeVar("Document")


class Metadata(Struct):
    issuer: str
    jwks_uri: str
    authorization_endpoint: str | None = None
    token_endpoint: str | None = None
    userinfo_endpoint: str | None = None
    token_endpoint_auth_methods_supported: tuple[str, ...] = ("client_secret_basic",)


class _KeySet(Struct):
    keys: list[dict[str, Any]]


class IssuerRefused(IssuerUnavailable):
    """The issuer answered with an error. `oauth_error` is its code for it, if it gave one."""

    def __init__(self, what: str, status: int, body: bytes) -> None:
        found = re.search(rb'"error"\s*:\s*"([a-z_]{1,40})"', body)
        self.http_status, self.oauth_error = status, found[1].decode() if found else None
        super().__init__(f"The issuer's {what} answered HTTP {status} {self.oauth_error or ''}".strip() + ".")


async def discover(settings: IssuerSettings) -> Metadata:
    """Fetch the metadata from OpenID Connect's address or, if it is not there, from that of RFC 8414."""
    try:
        metadata = await call(settings, "metadata", settings.issuer + OPENID_METADATA, Metadata)
    except IssuerRefused as refusal:
        if refusal.http_status != 404:
            raise
        parts = urlsplit(settings.issuer)
        url = parts._replace(path=f"/.well-known/oauth-authorization-server{parts.path}").geturl()
        metadata = await call(settings, "metadata", url, Metadata)
    if metadata.issuer.rstrip("/") != settings.issuer:
        raise IssuerUnavailable(f"The issuer's metadata gives it another name: {metadata.issuer[:200]}")
    return metadata


async def fetch_keys(settings: IssuerSettings, metadata: Metadata) -> dict[str, Key]:
    return import_keys((await call(settings, "key set", metadata.jwks_uri, _KeySet)).keys)


def checked_endpoint(what: str, url: str | None) -> str:
    try:
        return parse_secure_url(url or "")
    except ValueError as error:
        raise IssuerUnavailable(f"In the issuer's metadata, the address of its {what} {error}.") from None


async def call(
    settings: IssuerSettings,
    what: str,
    url: str | None,
    kind: type[Document],
    form: dict[str, str] | None = None,
    authorization: str | None = None,
) -> Document:
    """Get a JSON document, or post a form for one. Raise IssuerUnavailable, which names `what` was asked."""
    url = checked_endpoint(what, url)
    headers = {"Accept": "application/json, */*"} | ({"Authorization": authorization} if authorization else {})
    try:
        async with (
            asyncio.timeout(TIMEOUT_SECONDS),
            open_client(tls_context(settings.ca_file)) as client,
            client.request("POST" if form else "GET", url, data=form, headers=headers, allow_redirects=False) as reply,
        ):
            body = await read_start(reply, MAX_BYTES)
    except TimeoutError:
        raise IssuerUnavailable(f"The issuer's {what} did not answer in {TIMEOUT_SECONDS} s.") from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise IssuerUnavailable(f"The issuer's {what} cannot be reached. {why_no_connection(error)}.") from None
    if reply.status != 200:
        raise IssuerRefused(what, reply.status, body)
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise IssuerUnavailable(f"The issuer's {what} answered with the wrong document: {error}.") from None
