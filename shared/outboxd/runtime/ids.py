"""Makes unique IDs."""

from uuid_utils import uuid7


def new_id() -> str:
    """Return a version 7 UUID. These sort by time, so new rows land together in every index. It is not a secret."""
    return str(uuid7())
