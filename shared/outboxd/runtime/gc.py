"""Tunes Python's garbage collector for a server."""

import gc


def tune_gc() -> None:
    """Make collections rare and cheap. Call it after start-up: the objects that exist then are never scanned again."""
    gc.freeze()
    gc.set_threshold(20_000)
