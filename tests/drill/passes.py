"""The passes of a full drill. Each has its own providers and database, and the faults that name it."""

from collections.abc import Callable
from typing import NamedTuple

from tests.drill import databases, relays
from tests.drill.history import CAPPED, COUNTED
from tests.support import postfix


class Pass(NamedTuple):
    name: str
    relay: Callable
    messages: int  # At least: sending goes on until the last fault is over.
    faults: int | None = None  # None for one of each kind.
    singles_a_second: int = 50
    bulk_a_second: int = 300
    database: type = databases.OneServer
    always_sending: bool = False  # No fault stops every worker or provider. So most mail has an expiry, and must go.
    obstacle: Callable = lambda: None  # Why it cannot run on this machine.
    kinds: tuple[str, ...] = ()  # Empty for all that name this pass.

    @property
    def quotas(self):
        """By stream. The lower is reached about half way through a full pass."""
        return {COUNTED: 10**9, CAPPED: 2 + self.messages // 5000}

    def briefly(self, *kinds):
        """One fault of each of these kinds, under light traffic."""
        return self._replace(messages=100, faults=None, singles_a_second=25, bulk_a_second=25, kinds=kinds)


PASSES = {
    drill.name: drill
    for drill in [
        Pass("main", relays.with_backup, 1_000_000, 1000, 25, 1500, databases.WithStandby),
        Pass("disk", relays.plain, 8000, 3, database=databases.OnSmallDisk, obstacle=databases.OnSmallDisk.obstacle),
        Pass("plain", relays.plain, 3000),
        Pass("deduping", relays.deduping, 3000),
        Pass("postfix", relays.PostfixRelay, 2000, bulk_a_second=100, obstacle=postfix.obstacle),
        Pass("failover", relays.with_backup, 1000, bulk_a_second=100, always_sending=True),
        Pass("resend", relays.resend_with_backup, 1000, bulk_a_second=100, always_sending=True),
    ]
}
