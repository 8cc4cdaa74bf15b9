"""Makes the console's addresses work under any path prefix that a proxy strips.

Links are relative to the page, so the server need not know the prefix. A `root_path`, if there is one, is used instead.
"""

from contextvars import ContextVar

from fastapi import Request

_root = ContextVar("root", default="")


class _Resolved(str):
    """An address that has its prefix already."""


def enter(request: Request) -> None:
    """Make `resolve` work for this request, in its task and in the threads that it calls."""
    up = "/".join([".."] * (_own_path(request).count("/") - 1))
    _root.set(request.scope.get("root_path", "").rstrip("/") or up or ".")


def resolve(path: str) -> str:
    """Return the address by which the browser reaches one of our paths, such as /messages. It is safe to repeat."""
    return path if isinstance(path, _Resolved) else _Resolved(_root.get() + path)


def address_of(request: Request) -> str:
    """Return the request's path and query, without any prefix."""
    query = request.scope["query_string"].decode("latin-1")
    return _own_path(request) + f"?{query}" * bool(query)


def _own_path(request: Request) -> str:
    # The raw path, because the browser does not count an escaped slash.
    path: str = request.scope["raw_path"].decode("latin-1")
    root = request.scope.get("root_path", "").rstrip("/")
    return path.removeprefix(root) if path.startswith(f"{root}/") else path
