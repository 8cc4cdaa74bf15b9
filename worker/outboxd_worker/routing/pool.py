"""One provider's side of a worker: its connections, the mail that waits for them, and what becomes of that mail."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn

import msgspec
from prometheus_client import Counter

from outboxd.config.providers import ProviderSettings
from outboxd.delivery import transitions
from outboxd.delivery.results import Result, Verdict
from outboxd.delivery.transitions import Report
from outboxd.mail.content import COMPOSER_VERSION, Content
from outboxd.runtime.logs import log
from outboxd.services.complete import Settlement
from outboxd.store.queue.claims import Claimed
from outboxd.store.queue.workers import ProviderHealth
from outboxd_worker.leases import Leases
from outboxd_worker.mail import ClaimedMail
from outboxd_worker.providers.base import Link
from outboxd_worker.providers.registry import open_provider
from outboxd_worker.result_writer import Settler
from outboxd_worker.routing.circuit_breaker import PROBING, Standing
from outboxd_worker.routing.send_queue import Rack, Seat
from outboxd_worker.routing.sender_breaker import RefusalRuns

_ATTEMPTS = Counter("outboxd_attempts", "Attempts that this worker has ended.", ["provider", "result"])
_UNREADABLE = Verdict(Result.REFUSED, "The stored content cannot be read.", "the stored content cannot be read")
_TOO_NEW = Verdict(Result.DEFERRED, "Only a newer release can compose this mail.", "the worker needs an upgrade")
_decode_content = msgspec.json.Decoder(Content).decode


class Outlet:
    def __init__(
        self, name: str, settings: ProviderSettings, leases: Leases, settler: Settler, on_change: Callable[[], None]
    ) -> None:
        self.name, self.settings = name, settings
        self.standing = Standing(name)
        self.rack = Rack(settings.connections, on_change)
        self._leases, self._settler, self._on_change = leases, settler, on_change
        self._refusal_runs = RefusalRuns(self._record)
        self._provider = open_provider(settings)
        self._links = [self._provider.link() for _ in self.rack.seats]
        self._attempts = {result: _ATTEMPTS.labels(name, result.value) for result in Result}
        self._draining = False

    def connections(self) -> list[Coroutine[Any, Any, NoReturn]]:
        return [self._send_forever(seat, link) for seat, link in zip(self.rack.seats, self._links, strict=True)]

    def admit(self, claimed: Claimed, asked_at: float, *, wait: float = 0, wanted: bool = True) -> None:
        """Takes over a claimed row, and sends it after `wait` seconds unless something stands in the way."""
        delivery = claimed.delivery
        assert delivery.lease
        mail = ClaimedMail(claimed, delivery.lease, asked_at, self._leases.safe_until(asked_at), self._ended)
        self._leases.hold(mail)
        if claimed.must_park():
            return self._settler.add(Settlement(delivery, mail.lease, sender_pause=claimed.sender_pause, park=True))
        if not wanted or (claimed.suppressed and transitions.newly_suppressed(delivery, claimed.suppressed)):
            return mail.give_back()
        try:
            mail.content = _decode_content(claimed.content or "")
        except msgspec.DecodeError:
            return mail.report([_UNREADABLE] * len(mail.envelope))
        if mail.content.composer > COMPOSER_VERSION:
            return mail.report([_TOO_NEW] * len(mail.envelope))
        if wait > 0:
            asyncio.get_running_loop().call_later(wait, self._put, mail, self.standing.trouble)
            return None
        return self._put(mail, self.standing.trouble)

    def drain(self) -> None:
        self._draining = True
        self.rack.give_all_back()

    def health(self) -> ProviderHealth:
        trouble = self.standing.trouble
        seconds = time.monotonic() - self.standing.troubled_since if trouble else None
        return ProviderHealth(trouble, seconds, self.settings.connections, self.settings.dedupe_seconds)

    async def close(self) -> None:
        await asyncio.gather(*(link.close() for link in self._links))
        await self._provider.close()

    def _put(self, mail: ClaimedMail, trouble_when_claimed: str | None) -> None:
        if self._draining or (self.standing.trouble and not trouble_when_claimed):
            mail.give_back()
        else:
            self.rack.put(mail)

    async def _send_forever(self, seat: Seat, link: Link) -> NoReturn:
        failures = 0
        while True:
            await self.rack.wait_for_mail(seat)
            await link.deliver(seat)
            failures = failures + 1 if seat.failed else 0
            if seat.failed:
                # A relay may allow fewer connections than we open. The spare ones rest while the others work.
                seat.account = None
                self.rack.rouse()
                await asyncio.sleep(PROBING.pause(failures))
                seat.failed = False

    def _ended(self, mail: ClaimedMail, report: Report | None) -> None:
        if report and mail.seat:
            report = self._judge_provider(mail, mail.seat, report)
        settlement = Settlement(mail.delivery, mail.lease, report, mail.suppressed, mail.sender_pause)
        if report:
            self._refusal_runs.pass_on(settlement)
        else:
            self._settler.add(settlement)

    def _judge_provider(self, mail: ClaimedMail, seat: Seat, report: Report) -> Report:
        verdict = report.gravest()
        if verdict.result is not Result.UNAVAILABLE:
            if self.standing.answered():
                self._on_change()
        elif self.standing.blames_the_mail(verdict, mail.delivery.cause):
            return report.recast(Result.DEFERRED, where=lambda one: one.result is Result.UNAVAILABLE)
        else:
            seat.failed = True
            self.standing.failed(verdict)
            self.rack.give_all_back()
            self._on_change()
        return report

    def _record(self, settlement: Settlement) -> None:
        assert settlement.report
        verdict = settlement.report.gravest()
        self._attempts[verdict.result].inc()
        log.info(
            "attempt",
            message_id=settlement.delivery.message_id,
            notification_id=settlement.delivery.notification_id,
            provider=self.name,
            result=verdict.result,
            cause=verdict.cause,
            ms=settlement.report.duration_ms,
        )
        self._settler.add(settlement)
