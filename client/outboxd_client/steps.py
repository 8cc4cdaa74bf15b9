"""The client's logic does no I/O. It yields these steps, and the sync or async client carries them out."""

from collections.abc import Callable, Generator
from typing import Any, NamedTuple, TypeAlias, TypeVar

T = TypeVar("T")


class Exchange(NamedTuple):
    """One HTTP request. Gives back a Reply, or a Problem if none came in time."""

    method: str
    path: str
    timeout: float
    deadline: float  # On the monotonic clock. Also bounds the wait for a free connection.
    body: bytes | None = None
    key: str | None = None


class Sleep(NamedTuple):
    seconds: float


class UseStore(NamedTuple):
    """A call to the draft store, which may block. Gives back what the call returns."""

    call: Callable[[], object]


Steps: TypeAlias = Generator[Exchange | Sleep | UseStore, Any, T]


def use_store(method: Callable[..., T], *arguments: object) -> Steps[T]:
    result: T = yield UseStore(lambda: method(*arguments))
    return result
