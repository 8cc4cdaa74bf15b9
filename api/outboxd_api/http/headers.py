"""A request's headers as a dictionary. It is several times quicker than `request.headers`, which matters for posts."""

from starlette.types import Scope


def headers_of(scope: Scope) -> dict[bytes, bytes]:
    """Return the last value of each header."""
    headers: dict[bytes, bytes] | None = scope.get("last_headers")
    if headers is None:
        headers = scope["last_headers"] = dict(scope.get("headers", ()))
    return headers


def joined_header(scope: Scope, name: bytes) -> str | None:
    """Return all of a header's values, joined by commas as HTTP defines."""
    if (value := (headers := headers_of(scope)).get(name)) is None:
        return None
    if len(headers) < len(scope["headers"]):
        value = b", ".join(one for key, one in scope["headers"] if key == name)
    return value.decode("latin-1")
