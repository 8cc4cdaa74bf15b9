"""Idempotency keys."""

import hashlib
import re
from uuid import UUID

KEY = re.compile(r"[A-Za-z0-9._~-]{16,128}")

Name = str | int | UUID


def key_from_name(name: Name) -> str:
    """Return the idempotency key for a name such as `order:1042`: the name if it is a valid key, or else its SHA-256.

    outboxd applies the same rule to the keys of an application's table, so a name means one message either way.
    """
    # An empty name or None is a missing value. As a key, it would make every such mail a repeat of the first.
    if not isinstance(name, Name) or not (text := str(name)).strip():
        raise ValueError("The name for a key must be a string that is not blank, an integer or a UUID.")
    return text if KEY.fullmatch(text) else hashlib.sha256(text.encode()).hexdigest()


def check_key(key: str) -> str:
    if not KEY.fullmatch(key):
        raise ValueError(
            "An idempotency key is 16 to 128 characters from A-Z, a-z, 0-9 and . _ ~ - "
            "To make one from any name, use outboxd_client.key_from_name(name)."
        )
    return key
