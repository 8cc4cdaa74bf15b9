"""One provider's side of a worker: its connections, the mail that waits for them, and what becomes of that mail."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn

import msgspec
from prometheus_client import Counter

from outboxd.config.providers import ProviderSettings
from outboxd.delivery import transitions
from outboxd.delivery.attempts import AttemptResult, Claimed
from outboxd.delivery.results import RecipientOutcome, Result
from outboxd.mail.content import COMPOSER_VERSION, Content
from outboxd.runtime.logs import log
from outboxd.services.complete import Completion
from outboxd.store.queue.workers import ProviderHealth
from outboxd_worker.leases import Leases, safe_until
from outboxd_worker.mail import ClaimedMail
from outboxd_worker.providers.base import ProviderConnection
from outboxd_worker.providers.registry import open_provider
from outboxd_worker.result_writer import ResultWriter
from outboxd_worker.routing.circuit_breaker import PROBING, CircuitBreaker
from outboxd_worker.routing.send_queue import ConnectionSlot, SendQueue
from outboxd_worker.routing.sender_breaker import SenderBreaker

_ATTEMPTS = Counter("outboxd_attempts", "Attempts that this worker has ended.", ["provider", "result"])
_UNREADABLE = RecipientOutcome(
    Result.REFUSED, "The stored content cannot be read.", "the stored content cannot be read"
)
_TOO_NEW = RecipientOutcome(
    Result.DEFERRED, "Only a newer release can compose this mail.", "the worker needs an upgrade"
)
_decode_content = msgspec.json.Decoder(Content).decode


class ProviderPool:
    def __init__(
        self, name: str, settings: ProviderSettings, leases: Leases, writer: ResultWriter, on_change: Callable[[], None]
    ) -> None:
        self.name, self.settings = name, settings
        self.breaker = CircuitBreaker(name)
        self.send_queue = SendQueue(settings.connections, on_change)
        self._leases, self._writer, self._on_change = leases, writer, on_change
        self._sender_breaker = SenderBreaker(self._record)
        self._provider = open_provider(settings)
        self._connections = [self._provider.connection() for _ in self.send_queue.slots]
        self._attempts = {result: _ATTEMPTS.labels(name, result.value) for result in Result}
        self._draining = False

    def send_loops(self) -> list[Coroutine[Any, Any, NoReturn]]:
        return [
            self._send_forever(slot, connection)
            for slot, connection in zip(self.send_queue.slots, self._connections, strict=True)
        ]

    def admit(self, claimed: Claimed, asked_at: float, *, wait: float = 0, wanted: bool = True) -> None:
        """Takes over a claimed row, and sends it after `wait` seconds unless something stands in the way."""
        delivery = claimed.delivery
        assert delivery.lease
        mail = ClaimedMail(claimed, delivery.lease, asked_at, safe_until(asked_at, self._leases.seconds), self._ended)
        self._leases.hold(mail)
        if claimed.must_park():
            return self._writer.add(Completion(delivery, mail.lease, sender_pause=claimed.sender_pause, park=True))
        if not wanted or (claimed.suppressed and transitions.newly_suppressed(delivery, claimed.suppressed)):
            return mail.give_back()
        try:
            mail.content = _decode_content(claimed.content or "")
        except msgspec.DecodeError:
            return mail.report([_UNREADABLE] * len(mail.envelope))
        if mail.content.composer > COMPOSER_VERSION:
            return mail.report([_TOO_NEW] * len(mail.envelope))
        if wait > 0:
            asyncio.get_running_loop().call_later(wait, self._put, mail, self.breaker.last_error)
            return None
        return self._put(mail, self.breaker.last_error)

    def drain(self) -> None:
        self._draining = True
        self.send_queue.give_all_back()

    def health(self) -> ProviderHealth:
        trouble = self.breaker.last_error
        seconds = time.monotonic() - self.breaker.opened_at if trouble else None
        return ProviderHealth(trouble, seconds, self.settings.connections, self.settings.dedupe_seconds)

    async def close(self) -> None:
        await asyncio.gather(*(connection.close() for connection in self._connections))
        await self._provider.close()

    def _put(self, mail: ClaimedMail, trouble_when_claimed: str | None) -> None:
        if self._draining or (self.breaker.last_error and not trouble_when_claimed):
            mail.give_back()
        else:
            self.send_queue.put(mail)

    async def _send_forever(self, slot: ConnectionSlot, connection: ProviderConnection) -> NoReturn:
        failures = 0
        while True:
            await self.send_queue.wait_for_mail(slot)
            await connection.deliver(slot)
            failures = failures + 1 if slot.failed else 0
            if slot.failed:
                # A relay may allow fewer connections than we open. The spare ones rest while the others work.
                slot.account = None
                self.send_queue.wake_one()
                await asyncio.sleep(PROBING.half_jitter(failures))
                slot.failed = False

    def _ended(self, mail: ClaimedMail, attempt: AttemptResult | None) -> None:
        if attempt and mail.slot is not None:
            attempt = self._update_breaker(mail, self.send_queue.slots[mail.slot], attempt)
        completion = Completion(mail.delivery, mail.lease, attempt, mail.suppressed, mail.sender_pause)
        if attempt:
            self._sender_breaker.pass_on(completion)
        else:
            self._writer.add(completion)

    def _update_breaker(self, mail: ClaimedMail, slot: ConnectionSlot, attempt: AttemptResult) -> AttemptResult:
        outcome = attempt.worst()
        if outcome.result is not Result.UNAVAILABLE:
            if self.breaker.record_success():
                self._on_change()
        elif self.breaker.blames_the_mail(outcome, mail.delivery.cause):
            return attempt.reclassify(Result.DEFERRED, where=lambda one: one.result is Result.UNAVAILABLE)
        else:
            slot.failed = True
            self.breaker.record_failure(outcome)
            self.send_queue.give_all_back()
            self._on_change()
        return attempt

    def _record(self, completion: Completion) -> None:
        assert completion.attempt
        outcome = completion.attempt.worst()
        self._attempts[outcome.result].inc()
        log.info(
            "attempt",
            message_id=completion.delivery.message_id,
            notification_id=completion.delivery.notification_id,
            provider=self.name,
            result=outcome.result,
            cause=outcome.cause,
            ms=completion.attempt.duration_ms,
        )
        self._writer.add(completion)
