"""Lets an application be served under a proxy's path prefix, such as https://example.com/mail/."""

import re

from starlette.types import ASGIApp, Receive, Scope, Send

_PREFIX = re.compile(r"(/(?!\.\.?(/|$))[A-Za-z0-9._~-]+)*")


def parse_prefix(text: str) -> str | None:
    """Return a prefix as ASGI writes it: `/mail` for `mail/`. Return None if it is not a plain path."""
    prefix = f"/{text.strip().strip('/')}".rstrip("/")
    return prefix if _PREFIX.fullmatch(prefix) else None


def route_path(scope: Scope) -> str:
    """Return the request's path without the prefix."""
    return str(scope.get("path", "").removeprefix(scope.get("root_path", "")))


class PathPrefix:
    """Sets `root_path` to the given prefix, or else to the proxy's X-Forwarded-Prefix, and makes `path` include it."""

    def __init__(self, app: ASGIApp, prefix: str) -> None:
        self._app, self._prefix = app, prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and (prefix := self._prefix or _forwarded_prefix(scope)):
            scope["root_path"] = prefix
            if not f"{scope['path']}/".startswith(f"{prefix}/"):  # Some proxies strip it, and some do not.
                scope["path"], scope["raw_path"] = prefix + scope["path"], prefix.encode() + scope["raw_path"]
        await self._app(scope, receive, send)


def _forwarded_prefix(scope: Scope) -> str | None:
    forwarded = dict(scope["headers"]).get(b"x-forwarded-prefix")
    return parse_prefix(forwarded.decode("latin-1")) if forwarded else None
