"""The names of streams."""

import re


def parse_stream_name(given: str) -> str:
    """Return a stream's name as it is stored, in lower case."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,63}", name := given.strip().lower()):
        raise ValueError("must be a stream's name: up to 64 of a-z 0-9 . _ - starting with a letter or digit")
    return name
