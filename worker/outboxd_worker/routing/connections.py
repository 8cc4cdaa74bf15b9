"""One provider's connections. Each has a task only while it has mail, so an unused provider costs nothing."""

import asyncio
from collections.abc import Callable, Iterator

from outboxd.config.providers import ProviderSettings
from outboxd.delivery.backoff import Backoff
from outboxd_worker.clock import Clock
from outboxd_worker.mail import ClaimedMail
from outboxd_worker.providers.base import Provider, ProviderConnection
from outboxd_worker.providers.registry import open_provider

RESTING = Backoff(base_seconds=1, cap_seconds=30)


class ConnectionSlot:
    """One connection, and the mail that it has taken. It is that connection's `MailSource`."""

    def __init__(self, number: int, connection: ProviderConnection, next_mail: "NextMail") -> None:
        self.number, self.connection, self._next_mail = number, connection, next_mail
        self.task: asyncio.Task[None] | None = None
        self.mails: list[ClaimedMail] = []  # With PIPELINING there can be two.
        self.first: ClaimedMail | None = None  # Taken for it before its task has begun.
        self.failures = 0  # To connect, in a row.
        self.rests_until = 0.0

    def take(self) -> ClaimedMail | None:
        if first := self.first:
            self.first = None
            return None if first.ended else first
        return None if self.failures and self.rests_until else self._next_mail(self)


NextMail = Callable[[ConnectionSlot], ClaimedMail | None]


class Connections:
    def __init__(
        self,
        settings: ProviderSettings,
        clock: Clock,
        tasks: asyncio.TaskGroup,
        next_mail: NextMail,
        on_idle: Callable[[], None],
    ) -> None:
        self._settings, self._clock, self._tasks, self._next_mail = settings, clock, tasks, next_mail
        self._on_idle = on_idle
        self._provider: Provider | None = None
        self.slots: list[ConnectionSlot] = []

    def mails(self) -> Iterator[ClaimedMail]:
        return (mail for slot in self.slots for mail in slot.mails)

    def has_idle(self) -> bool:
        return len(self.slots) < self._settings.connections or any(self._idle())

    def idle_slot(self) -> ConnectionSlot | None:
        """Return a slot that can take mail. One that is connected comes first, so a trickle keeps only one open."""
        idle = list(self._idle())
        if slot := next((slot for slot in idle if slot.connection.is_open), idle[0] if idle else None):
            return slot
        if len(self.slots) == self._settings.connections:
            return None
        self._provider = self._provider or open_provider(self._settings)
        self.slots.append(ConnectionSlot(len(self.slots), self._provider.connection(), self._next_mail))
        return self.slots[-1]

    def dispatch(self) -> None:
        """Set idle connections to work, for as long as there is mail that they may take."""
        while (slot := self.idle_slot()) and (mail := self._next_mail(slot)):
            slot.first, slot.rests_until = mail, 0
            slot.task = self._tasks.create_task(slot.connection.deliver(slot))
            slot.task.add_done_callback(lambda _, slot=slot: self._finished(slot))  # type: ignore[misc]

    def rest(self, slot: ConnectionSlot) -> None:
        """Leave a slot that could not connect unused for a while. A relay may allow fewer connections than we try."""
        slot.failures += 1
        slot.rests_until = self._clock.monotonic() + RESTING.half_jitter(slot.failures)

    def end_rests(self) -> None:
        for slot in self.slots:
            slot.failures, slot.rests_until = 0, 0

    def another_may_work(self, slot: ConnectionSlot) -> bool:
        """Return whether another slot is connected, or is connecting with no failure behind it."""
        return any(
            other.connection.is_open or (other.task and not other.failures) for other in self.slots if other is not slot
        )

    def hang_up(self, slot: ConnectionSlot) -> None:
        if slot.task:
            slot.task.cancel()

    async def close(self) -> None:
        await asyncio.gather(*(slot.connection.close() for slot in self.slots))
        if self._provider:
            await self._provider.close()

    def _idle(self) -> Iterator[ConnectionSlot]:
        now = self._clock.monotonic()
        return (slot for slot in self.slots if slot.task is None and slot.rests_until <= now)

    def _finished(self, slot: ConnectionSlot) -> None:
        slot.task = slot.first = None
        for mail in list(slot.mails):  # Its task was cancelled before it began.
            mail.give_back()
        self._on_idle()
