"""Deadlines that are nearly always met. One timer serves them all, because a timer each would slow every request."""

import asyncio
import time
from collections.abc import Callable, Hashable

CHECK_SECONDS = 0.25


class Watchdog:
    def __init__(self) -> None:
        self._watched: dict[Hashable, tuple[float, Callable[[], object]]] = {}
        self._next_check = 0.0

    def start(self, key: Hashable, seconds: float, on_late: Callable[[], object]) -> None:
        """Call `on_late` after `seconds`, unless `stop(key)` comes first. An earlier start of that key stands."""
        now = time.monotonic()
        self._watched.setdefault(key, (now + seconds, on_late))
        if now > self._next_check:
            self._check_soon()

    def stop(self, key: Hashable) -> None:
        self._watched.pop(key, None)

    def is_watching(self, key: Hashable) -> bool:
        return key in self._watched

    def _check_soon(self) -> None:
        self._next_check = time.monotonic() + CHECK_SECONDS
        asyncio.get_running_loop().call_later(CHECK_SECONDS, self._check, self._next_check)

    def _check(self, planned: float) -> None:
        now = time.monotonic()
        for key in [key for key, (deadline, _) in self._watched.items() if deadline < now]:
            self._watched.pop(key)[1]()
        if planned == self._next_check:  # Or else this check is late, and another is already planned.
            self._next_check = 0.0
            if self._watched:
                self._check_soon()
