"""Whether this worker can reach a provider. That may be its own network's fault, so other workers are not told."""

import asyncio

from outboxd.delivery.breaker import CircuitBreaker, Failure, Trouble
from outboxd.runtime.logs import log
from outboxd_worker.clock import Clock
from outboxd_worker.routing.connections import Connections, ConnectionSlot
from outboxd_worker.routing.health import Health


class Reachability:
    def __init__(
        self, provider: str, connections: Connections, health: Health, clock: Clock, tasks: asyncio.TaskGroup
    ) -> None:
        self.breaker = health.local[provider] = CircuitBreaker()
        self._provider, self._connections = provider, connections
        self._health, self._clock, self._tasks = health, clock, tasks
        self._checking: asyncio.Task[None] | None = None

    def note_failure(self, failure: Failure) -> None:
        was_open = self.breaker.is_open
        self.breaker.trip(failure, self._health.failover_seconds)
        if not was_open:
            log.warning("provider.backing_off", provider=self._provider, cause=failure.cause)
            self._announce()

    def note_answer(self) -> None:
        """Note that the provider has answered a mail, whatever it said."""
        self.breaker.accepted = 1  # So that the next outage starts with a short gap between probes.
        self._close()

    def tick(self) -> None:
        if self.breaker.is_open:
            self.breaker.tick(self._clock.now(), self._health.failover_seconds)
            self._health.announce(not self.breaker.is_open)

    def probe_if_due(self) -> None:
        """Try to connect to a provider that could not be reached. It sends no mail."""
        due = self.breaker.is_open and self._clock.now() >= self.breaker.probe_at(self._health.failover_seconds)
        if due and not self._checking:
            self._connections.end_rests()
            if slot := self._connections.idle_slot():
                slot.task = self._checking = self._tasks.create_task(self._probe(slot))

    async def _probe(self, slot: ConnectionSlot) -> None:
        began_at = self._clock.now()
        try:
            fault = await slot.connection.open()
        finally:
            slot.task = self._checking = None
        if fault:
            self.note_failure(Failure(Trouble.UNREACHABLE, fault.cause, "", began_at, self._clock.now()))
        else:
            self._close()

    def _close(self) -> None:
        if self.breaker.is_open:
            log.info("provider.back", provider=self._provider, probes=self.breaker.failed_probes + 1)
            self.breaker.close(self._clock.now())
            self._announce()

    def _announce(self) -> None:
        # Later, because the worker then takes mail back from connections, and one of those may be our caller.
        asyncio.get_running_loop().call_soon(self._health.announce, True)
