"""The mail that waits for one provider's connections.

Mail enters reserved. It is started in the database before a connection may take it, and a window limits how much is
started and not yet recorded. That is the most that a crash can leave in doubt.
"""

import bisect
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator
from itertools import chain

from outboxd_worker.clock import Clock
from outboxd_worker.mail import ClaimedMail

PREFETCH_SECONDS = 0.1
MAX_PREFETCH = 1000
WINDOW_SECONDS = 0.05
SAMPLE_SECONDS = 0.02
MIN_WINDOW_PER_CONNECTION, MAX_WINDOW_PER_CONNECTION = 3, 25
KEPT_FOR_OTHER_ACCOUNTS = 2  # Places in the window.
ACTIVE_SECONDS = 2
RETRY_YIELD_SECONDS = 0.5  # New mail overtakes a waiting retry only if it was claimed this soon after it.


class FairQueue:
    """Accounts take turns. Within one, mail goes in order of priority."""

    def __init__(self) -> None:
        self._queues: dict[int, deque[ClaimedMail]] = {}  # In order of turn.
        self.size = 0

    def __iter__(self) -> Iterator[ClaimedMail]:
        return (mail for queue in self._queues.values() for mail in queue)

    @property
    def accounts(self) -> Collection[int]:
        return self._queues.keys()

    def put(self, mail: ClaimedMail) -> None:
        if (queue := self._queues.get(mail.delivery.account_id)) is None:
            queue = self._queues[mail.delivery.account_id] = deque()
        if queue and _order(mail) < _order(queue[-1]):
            bisect.insort(queue, mail, key=_order)
        else:
            queue.append(mail)
        self.size += 1

    def pop(self, may_go: Callable[[int], bool] | None = None) -> ClaimedMail | None:
        """Return the next mail of the first account in turn that may go."""
        for account in self._queues:
            if may_go is None or may_go(account):
                queue = self._queues.pop(account)
                mail = queue.popleft()
                if queue:
                    self._queues[account] = queue
                self.size -= 1
                return mail
        return None

    def remove(self, where: Callable[[ClaimedMail], bool]) -> list[ClaimedMail]:
        mails, removed = list(self), []
        self._queues, self.size = {}, 0
        for mail in mails:
            removed.append(mail) if where(mail) else self.put(mail)
        return removed


def _order(mail: ClaimedMail) -> tuple[int, float]:
    return mail.delivery.priority, mail.asked_at + (RETRY_YIELD_SECONDS if mail.delivery.failed_at else 0)


class SendQueue:
    def __init__(self, connections: int, clock: Clock) -> None:
        self.reserved, self.started = FairQueue(), FairQueue()
        self.in_window: Counter[int] = Counter()  # By account. Account 0 holds places for a claim that is under way.
        self._connections, self._clock = connections, clock
        self._pace, self._taken, self._counted_since = 0.0, 0, clock.monotonic()
        self._last_account: int | None = None
        self._last_put_at = self._shared_until = 0.0

    def __iter__(self) -> Iterator[ClaimedMail]:
        return chain(self.reserved, self.started)

    @property
    def size(self) -> int:
        return self.reserved.size + self.started.size

    @property
    def is_shared(self) -> bool:
        """Whether several accounts are active. Then none may use everything, because its mail may be what hangs."""
        return self._clock.monotonic() < self._shared_until

    def window(self) -> int:
        """Return how much mail may be started and not yet recorded: about 50 ms of sending."""
        least, most = MIN_WINDOW_PER_CONNECTION * self._connections, MAX_WINDOW_PER_CONNECTION * self._connections
        return min(max(least, int(self._recent_pace() * WINDOW_SECONDS)), most)

    def prefetch(self) -> int:
        """Return how much mail to keep waiting: about 100 ms of sending."""
        return min(MAX_PREFETCH, 2 * self._connections + int(self._recent_pace() * PREFETCH_SECONDS))

    def put(self, mail: ClaimedMail) -> None:
        account, now = mail.delivery.account_id, self._clock.monotonic()
        if account != self._last_account:
            self._shared_until = self._last_put_at + ACTIVE_SECONDS
        self._last_account, self._last_put_at = account, now
        if mail.lease.started:
            self._count(mail)
            self.started.put(mail)
        else:
            self.reserved.put(mail)

    def take(self, may_go: Callable[[int], bool] | None) -> ClaimedMail | None:
        if mail := self.started.pop(may_go):
            self._taken += 1
        return mail

    def next_to_start(
        self, window: int, leaving: Counter[int], allowance: Callable[[int], int | None]
    ) -> list[ClaimedMail]:
        """Remove the reserved mail that fits in the window once `leaving` has left it, and count it in."""
        share = window - KEPT_FOR_OTHER_ACCOUNTS if self.is_shared and window > KEPT_FOR_OTHER_ACCOUNTS else window
        limits = {account: min(share, allowance(account) or share) for account in self.reserved.accounts}
        chosen = []
        for _ in range(window - self.in_window.total() + leaving.total()):
            mail = self.reserved.pop(lambda account: self.in_window[account] - leaving[account] < limits[account])
            if mail is None:
                break
            self._count(mail)
            chosen.append(mail)
        return chosen

    def uncount(self, mail: ClaimedMail) -> None:
        """Free a mail's place in the window."""
        account, mail.counted = mail.delivery.account_id, False
        self.in_window[account] -= 1
        if not self.in_window[account]:
            del self.in_window[account]

    def _count(self, mail: ClaimedMail) -> None:
        mail.counted = True
        self.in_window[mail.delivery.account_id] += 1

    def _recent_pace(self) -> float:
        now = self._clock.monotonic()
        if (elapsed := now - self._counted_since) >= SAMPLE_SECONDS:
            # Each 100 ms of measurement replaces the estimate; less moves it in proportion.
            self._pace += (self._taken / elapsed - self._pace) * min(1, elapsed / PREFETCH_SECONDS)
            self._taken, self._counted_since = 0, now
        return self._pace
