"""Lets an application be served under a proxy's path prefix, such as https://example.com/mail/."""

import re

from starlette.types import Scope

_PREFIX = re.compile(r"(/(?!\.\.?(/|$))[A-Za-z0-9._~-]+)*")


def parse_prefix(text: str) -> str | None:
    """Return a prefix as ASGI writes it: `/mail` for `mail/`. Return None if it is not a plain path."""
    prefix = f"/{text.strip().strip('/')}".rstrip("/")
    return prefix if _PREFIX.fullmatch(prefix) else None


def route_path(scope: Scope) -> str:
    """Return the request's path without the prefix."""
    return str(scope.get("path", "").removeprefix(scope.get("root_path", "")))


def forwarded_prefix(headers: dict[bytes, bytes]) -> str | None:
    forwarded = headers.get(b"x-forwarded-prefix")
    return parse_prefix(forwarded.decode("latin-1")) if forwarded else None


def mount_under(prefix: str, scope: Scope) -> None:
    """Set `root_path`, and make `path` include it. Some proxies strip the prefix, and some do not."""
    scope["root_path"] = prefix
    if not f"{scope['path']}/".startswith(f"{prefix}/"):
        scope["path"], scope["raw_path"] = prefix + scope["path"], prefix.encode() + scope["raw_path"]
