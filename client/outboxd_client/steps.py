"""The I/O steps that the shared client logic yields, and that the sync or async client performs."""

from collections.abc import Callable, Generator
from typing import Any, NamedTuple, TypeAlias, TypeVar

T = TypeVar("T")


class Exchange(NamedTuple):
    """One HTTP request. Its result is a Reply, or a Problem if none came in time."""

    method: str
    path: str
    timeout: float
    deadline: float  # On the monotonic clock. Also bounds the wait for a free connection.
    body: bytes | None = None
    key: str | None = None


class Sleep(NamedTuple):
    seconds: float


class UseStore(NamedTuple):
    """A call to the draft store, which may block. Its result is the call's return value."""

    call: Callable[[], object]


Step: TypeAlias = Exchange | Sleep | UseStore
Steps: TypeAlias = Generator[Step, Any, T]


def use_store(method: Callable[..., T], *arguments: object) -> Steps[T]:
    result: T = yield UseStore(lambda: method(*arguments))
    return result
