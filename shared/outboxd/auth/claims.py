"""Finds a claim that a setting names."""

from collections.abc import Mapping
from typing import Any


def claim(claims: Mapping[str, Any], name: str) -> Any:
    """Return the claim of this name or, failing that, the one at this path, such as realm_access.roles."""
    if name in claims:
        return claims[name]
    outer, _, rest = name.partition(".")
    return claim(inner, rest) if isinstance(inner := claims.get(outer), dict) else None
