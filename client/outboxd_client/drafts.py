"""A draft is a message whose fate is not yet known. It is saved before the first attempt."""

import threading
from collections import Counter
from dataclasses import dataclass, field
from typing import Protocol


@dataclass(frozen=True, slots=True)
class Draft:
    key: str
    body: bytes = field(repr=False)
    created_at: float  # Unix time.


class DraftStore(Protocol):
    """Each method is atomic, may be called from any thread, and is durable by the time it returns.

    Beside each draft the store counts its doubts: the calls that may have got it accepted. A call adds its doubt
    before it sends anything, so one that crashes leaves its doubt behind.
    """

    def add_doubt(self, draft: Draft) -> Draft | None:
        """Save the draft if its key is new, add one doubt, and return the draft as first saved.

        If the key is saved with another body, change nothing and return None.
        """

    def drop_doubt(self, key: str) -> bool:
        """Take one doubt away. True if the draft is there and has none left."""

    def get(self, key: str) -> Draft | None: ...

    def pending(self) -> list[str]:
        """The keys of all drafts, oldest first."""

    def discard(self, key: str) -> None:
        """Forget the draft, if it is there."""


class MemoryDrafts:
    """Drafts that end with the process: for tests, and for callers who keep their own keys and bodies."""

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
