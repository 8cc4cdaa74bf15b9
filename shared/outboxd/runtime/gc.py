"""Tunes Python's garbage collector for a server."""

import gc


def tune_gc() -> None:
    """Call it once started. What exists then lives for ever, and a batch's objects are all freed by their counts."""
    gc.freeze()
    gc.set_threshold(20_000)
