"""Drafts: messages that are saved before their first attempt, and kept until confirmed or rejected."""

import threading
from collections import Counter
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable


@dataclass(frozen=True, slots=True)
class Draft:
    key: str
    body: bytes = field(repr=False)
    created_at: float  # Unix time.


class DraftStore(Protocol):
    """Storage for drafts. Each method must be atomic, thread-safe, and durable by the time it returns.

    Each draft has a doubt count: the number of calls in which the server may have accepted it. A call adds one before
    it sends anything, so that a call which crashes is still counted.
    """

    def add_doubt(self, draft: Draft) -> Draft | None:
        """Save the draft if its key is new, add one to its doubt count, and return the draft as first saved.

        If the key is saved with another body, change nothing and return None.
        """

    def drop_doubt(self, key: str) -> bool:
        """Subtract one from the doubt count. Return True if that brought it to zero."""

    def get(self, key: str) -> Draft | None: ...

    def pending(self) -> list[str]:
        """Return the keys of all drafts, oldest first."""

    def discard(self, key: str) -> None:
        """Delete the draft, if it exists."""


@runtime_checkable
class TransactionalStore(Protocol):
    """A draft store may also have this method, which makes `send_batch` faster."""

    def transaction(self) -> AbstractContextManager[object]:
        """Make this thread's calls inside the block durable together, when the block ends."""


class MemoryDrafts:
    """An in-memory draft store, for tests and for callers that store their own keys and bodies."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._drafts: dict[str, Draft] = {}
        self._doubts = Counter[str]()

    def add_doubt(self, draft: Draft) -> Draft | None:
        with self._lock:
            saved = self._drafts.setdefault(draft.key, draft)
            if saved.body != draft.body:
                return None
            self._doubts[draft.key] += 1
            return saved

    def drop_doubt(self, key: str) -> bool:
        with self._lock:
            if not self._doubts[key]:
                return False
            self._doubts[key] -= 1
            return not self._doubts[key]

    def get(self, key: str) -> Draft | None:
        return self._drafts.get(key)

    def pending(self) -> list[str]:
        with self._lock:
            return list(self._drafts)

    def discard(self, key: str) -> None:
        with self._lock:
            self._drafts.pop(key, None)
            self._doubts.pop(key, None)
