"""Claimed mail that waits for one of a provider's connections. Accounts take turns here as they do in the claim."""

import asyncio
import bisect
import time
from collections import deque
from collections.abc import Callable

from outboxd_worker.mail import ClaimedMail

PREFETCH_SECONDS = 0.1
MAX_PREFETCH = 1000
ACTIVE_SECONDS = 2


class ConnectionSlot:
    """One connection's place at the rack. It is the provider's `MailSource`."""

    def __init__(self, send_queue: "SendQueue", number: int) -> None:
        self._send_queue, self.number = send_queue, number
        self.account: int | None = None
        self.failed = False

    def take(self) -> ClaimedMail | None:
        return None if self.failed else self._send_queue.take(self)


class SendQueue:
    def __init__(self, connections: int, on_space: Callable[[], None]) -> None:
        self.slots = [ConnectionSlot(self, number) for number in range(connections)]
        self._on_space = on_space
        self._queues: dict[int, deque[ClaimedMail]] = {}  # In order of turn.
        self._count = 0
        self._idle: list[asyncio.Future[None]] = []
        self._prefetch = connections
        self._taken, self._counted_since = 0, time.monotonic()
        self._last_account: int | None = None
        self._last_put_at = self._shared_until = 0.0

    def prefetch_size(self) -> int:
        """How much to claim now: enough for about 100 ms at the present pace, once half of the last lot is gone."""
        if self._count > self._prefetch // 2:
            return 0
        now = time.monotonic()
        if (elapsed := now - self._counted_since) >= PREFETCH_SECONDS / 5:
            self._prefetch = min(MAX_PREFETCH, len(self.slots) + int(self._taken / elapsed * PREFETCH_SECONDS))
            self._taken, self._counted_since = 0, now
        return max(0, self._prefetch - self._count)

    def accounts_at_connection_cap(self) -> list[int]:
        """Mail waits though a connection is free only when that connection is kept for other accounts."""
        return list(self._queues) if self._idle else []

    def put(self, mail: ClaimedMail) -> None:
        account, now = mail.delivery.account_id, time.monotonic()
        if account != self._last_account:
            self._shared_until = self._last_put_at + ACTIVE_SECONDS
        self._last_account, self._last_put_at = account, now
        queue = self._queues.setdefault(account, deque())
        if queue and mail.delivery.priority < queue[-1].delivery.priority:
            bisect.insort(queue, mail, key=lambda queued: queued.delivery.priority)
        else:
            queue.append(mail)
        self._count += 1
        self.wake_one()

    def wake_one(self) -> None:
        """Wakes the connection that was used last, so that a trickle of mail keeps only one open."""
        if self._idle and self._count and not (waiter := self._idle.pop()).done():
            waiter.set_result(None)

    def take(self, slot: ConnectionSlot) -> ClaimedMail | None:
        while (account := self._next_account(slot)) is not None:
            queue = self._queues.pop(account)
            mail = queue.popleft()
            if queue:
                self._queues[account] = queue
            self._count -= 1
            self._taken += 1
            if self._count == self._prefetch // 2 or not self._count:
                self._on_space()
            if mail.may_send():
                slot.account, mail.slot, mail.taken_at = account, slot.number, time.monotonic()
                return mail
            mail.give_back()
        return None

    async def wait_for_mail(self, slot: ConnectionSlot) -> None:
        slot.account = None
        while self._next_account(slot) is None:
            if self._count:
                self._on_space()
            self._idle.append(waiter := asyncio.get_running_loop().create_future())
            await waiter

    def give_all_back(self) -> None:
        queues, self._queues, self._count = self._queues, {}, 0
        for queue in queues.values():
            for mail in queue:
                mail.give_back()

    def _next_account(self, slot: ConnectionSlot) -> int | None:
        """While several accounts are active, none gets the last connection too: its mail may be the kind that hangs."""
        shared = len(self.slots) > 1 and time.monotonic() < self._shared_until
        for account in self._queues:
            if not (shared and all(other.account == account for other in self.slots if other is not slot)):
                return account
        return None
