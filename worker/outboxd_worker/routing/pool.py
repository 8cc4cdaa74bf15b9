"""One provider's side of a worker: it takes mail in, has it started, and passes each result on to be written."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import prometheus_client
from msgspec import structs

from outboxd.config.providers import ProviderSettings
from outboxd.delivery.attempts import AttemptResult
from outboxd.delivery.breaker import BreakerKey, Failure, Trouble
from outboxd.delivery.model import ProviderInfo
from outboxd.delivery.results import Blame, Hint, RecipientOutcome, Result
from outboxd.runtime.logs import log
from outboxd.services.complete import Completion
from outboxd.services.start import RESERVE_AHEAD_SECONDS, StartRequest, StartResult
from outboxd_worker.clock import Clock
from outboxd_worker.mail import ClaimedMail, Trust
from outboxd_worker.routing.connections import Connections, ConnectionSlot
from outboxd_worker.routing.features import ProviderFeatures
from outboxd_worker.routing.health import Health
from outboxd_worker.routing.reachability import Reachability
from outboxd_worker.routing.send_queue import KEPT_FOR_OTHER_ACCOUNTS, SendQueue

MAX_WAIT_SECONDS = 2  # Mail that no connection has taken by then is given back, for another worker to send.
STUCK_SECONDS = 0.05

_ATTEMPTS = prometheus_client.Counter(
    "outboxd_attempts", "Attempts that this worker has ended.", ["provider", "result"]
)


class PoolContext(NamedTuple):
    """What all the pools of a worker share."""

    clock: Clock
    trust: Trust
    health: Health
    tasks: asyncio.TaskGroup
    write: Callable[["ProviderPool", ClaimedMail, Completion], None]
    request_start: Callable[["ProviderPool"], None]
    request_claim: Callable[[], None]


class ProviderPool:
    def __init__(self, name: str, settings: ProviderSettings, context: PoolContext) -> None:
        self.name, self.settings, self._context, self._clock = name, settings, context, context.clock
        self.info = ProviderInfo(name, settings.identity(), settings.dedupe_seconds)
        self.queue = SendQueue(settings.connections, context.clock)
        self.connections = Connections(settings, context.clock, context.tasks, self._next_mail, self.dispatch)
        self._reachability = Reachability(name, self.connections, context.health, context.clock, context.tasks)
        self.local = self._reachability.breaker
        self.features = ProviderFeatures(settings, context.clock)
        self.draining = False
        self._unwritten_alarms = 0  # Results that may open a breaker, and that make further sends costly.
        self._limited_until = self._taken_at = self._progress_at = self._gave_back_at = 0.0
        self._sent_at: dict[int, float] = {}  # By account.
        self._attempts = {result: _ATTEMPTS.labels(name, result.value) for result in Result}

    # Taking mail in.

    def room(self) -> int:
        """Return how much to claim now. It is nothing until half of what was prefetched has gone."""
        now, rate = self._clock.monotonic(), self.settings.rate_per_second
        if self._limited_until > now + RESERVE_AHEAD_SECONDS or self._is_congested():
            return 0
        prefetch = (
            min(self.queue.prefetch(), int(rate * 2 * RESERVE_AHEAD_SECONDS) + 1) if rate else self.queue.prefetch()
        )
        return prefetch - self.queue.size if self.queue.size <= prefetch // 2 else 0

    def has_room_for_other_accounts(self) -> bool:
        """Return whether a connection is idle although mail waits, because that mail's accounts are at a limit."""
        stuck = self.queue.size and self._clock.monotonic() - self._taken_at > STUCK_SECONDS
        return bool(stuck and self.queue.size < 2 * self.queue.prefetch() and self.connections.has_idle())

    def startable_by_claim(self) -> int:
        """Return how many rows a claim may start itself. Mail that is already reserved must be started first."""
        if self.queue.reserved.size or self.settings.rate_per_second or self._unwritten_alarms:
            return 0
        return max(0, self._window() - KEPT_FOR_OTHER_ACCOUNTS - self.queue.in_window.total())

    def put(self, mail: ClaimedMail) -> None:
        mail.on_end = self._ended
        if not self.is_busy():
            self._progress_at = mail.progress_at
        self.queue.put(mail)

    def release(
        self,
        mail: ClaimedMail,
        park_under: int | None = None,
        not_before: float | None = None,
        no_carrier: str | None = None,
    ) -> None:
        """End a claim with no attempt."""
        mail.ended = True
        completion = Completion(mail.delivery, mail.lease, None, mail.suppressed, park_under, not_before, no_carrier)
        self._context.write(self, mail, completion)

    def dispatch(self) -> None:
        """Have reserved mail started, and started mail sent."""
        if self.draining:
            return
        if self.queue.started.size:
            self.connections.dispatch()
        queue = self.queue
        if queue.reserved.size and (not queue.started.size or queue.in_window.total() < self._window()):
            self._context.request_start(self)

    # Starting it. The result writer calls these around each transaction.

    def next_to_start(self, leaving: Counter[int]) -> tuple[list[ClaimedMail], StartRequest]:
        mails = []
        if self.queue.reserved.size and self._limited_until <= self._clock.monotonic():
            health = self._context.health
            mails = self.queue.next_to_start(self._window(), leaving, lambda one: health.allowance(self.name, one))
        recipients = [len(mail.envelope) for mail in mails] if self.settings.rate_per_second else ()
        return mails, StartRequest(self.info, [mail.claim for mail in mails], self.settings.rate_per_second, recipients)

    def note_started(self, mails: Sequence[ClaimedMail], result: StartResult) -> None:
        loop, info = asyncio.get_running_loop(), self.info
        for mail in mails:
            if mail.claim in result.lost or self.draining:
                mail.give_back()
            elif (delay := result.delays.get(mail.claim)) is None:
                self.queue.uncount(mail)
                self.queue.reserved.put(mail)
            else:
                if mail.lease.provider != info.name:
                    mail.lease = structs.replace(
                        mail.lease, provider=info.name, identity=info.identity, dedupe_seconds=info.dedupe_seconds
                    )
                loop.call_later(delay, self._its_turn, mail) if delay else self.queue.started.put(mail)
        if (pause := result.next_turn_in - RESERVE_AHEAD_SECONDS / 2) > RESERVE_AHEAD_SECONDS / 2:
            self._limited_until = self._clock.monotonic() + pause
            loop.call_later(pause + 0.002, self.dispatch)
            loop.call_later(pause - RESERVE_AHEAD_SECONDS + 0.002, self._context.request_claim)

    def has_mail_to_spare(self) -> bool:
        """Return whether most of the window still waits for a connection, so that nothing need be started yet."""
        return self.queue.started.size > self.queue.window() * 2 // 3

    def note_written(self, mail: ClaimedMail, completion: Completion) -> None:
        if mail.counted:
            self.queue.uncount(mail)
        if mail.probes:
            self._context.health.probing.difference_update(mail.probes)
        if self._unwritten_alarms and completion.attempt and _is_alarm(completion.attempt.worst()):
            self._unwritten_alarms -= 1

    # Trouble.

    def is_busy(self) -> bool:
        return bool(self.queue.size or self.queue.in_window.total())

    def has_mail_on_wire(self) -> bool:
        return any(mail.on_wire for mail in self.connections.mails())

    def give_back(self, queued: Callable[[ClaimedMail], bool], taken: Callable[[ClaimedMail], bool]) -> None:
        """Give back the matching mail that waits here, and abandon the matching sends that are not on the wire."""
        for mail in self.queue.reserved.remove(queued) + self.queue.started.remove(queued):
            mail.give_back()
        for slot in self.connections.slots:
            if abandoned := [mail for mail in slot.mails if not mail.on_wire and taken(mail)]:
                for mail in abandoned:
                    mail.give_back()
                if not slot.mails:
                    self.connections.hang_up(slot)

    def watch(self, failover_seconds: float) -> Iterator[tuple[BreakerKey, Failure]]:
        """Give back mail that has waited too long, and yield the sends that have stalled."""
        now, offset = self._clock.monotonic(), self._clock.offset
        waiting = self.queue.size
        if waiting:
            self.give_back(lambda mail: now - mail.progress_at > MAX_WAIT_SECONDS, lambda _: False)
            self._gave_back_at = now if self.queue.size < waiting else self._gave_back_at
        self._reachability.tick()

        for slot in self.connections.slots:
            # A pipelined mail must not wait for a reply to the one before it that may take minutes.
            if len(slot.mails) > 1 and now - slot.mails[1].progress_at >= failover_seconds:
                slot.mails[1].give_back()
            for mail in slot.mails:
                since = max(mail.progress_at, self._sent_at.get(mail.delivery.account_id, 0))
                if now - since < failover_seconds:
                    continue
                self._context.health.probing.difference_update(mail.probes)
                mail.probes = ()
                cause = f"no answer for {failover_seconds:g} s"
                times = since + offset, now + offset
                failure = Failure(Trouble.STALLED, cause, mail.delivery.message_id, *times, in_doubt=mail.on_wire)
                connected = mail.on_wire or slot.connection.is_open
                if connected:
                    yield BreakerKey(self.name, mail.delivery.account_id, mail.delivery.sender), failure
                if now - self._progress_at >= failover_seconds and not (connected and self.connections.has_idle()):
                    self._reachability.note_failure(failure)

    def check_connection(self) -> None:
        if not self.draining:
            self._reachability.probe_if_due()

    # Sending it.

    def _its_turn(self, mail: ClaimedMail) -> None:
        if self.draining:
            return mail.give_back()
        self.queue.started.put(mail)
        return self.dispatch()

    def _next_mail(self, slot: ConnectionSlot) -> ClaimedMail | None:
        now, queue = self._clock.monotonic(), self.queue
        if self._unwritten_alarms or now >= self._context.trust.until:
            return None
        may_go = None
        if queue.is_shared and self.settings.connections > 1:

            def may_go(account: int) -> bool:
                """Keep the last connection from an account that has all the others."""
                held = sum(
                    1
                    for one in self.connections.slots
                    if one.mails and one.mails[0].delivery.account_id == account and one is not slot
                )
                return held < self.settings.connections - 1

        while mail := queue.take(may_go):
            if mail.prepare(now):
                mail.slot, mail.taken_at = slot.number, now
                mail.progress_at = self._taken_at = now
                slot.mails.append(mail)
                if not queue.started.size and not queue.reserved.size:
                    self._context.request_claim()
                return mail
        return None

    def _ended(self, mail: ClaimedMail, outcomes: Sequence[RecipientOutcome] | None) -> None:
        slot = None
        if mail.slot is not None:
            slot, mail.slot = self.connections.slots[mail.slot], None
            slot.mails.remove(mail)
        if outcomes is None:
            if mail.found_lacking:
                self.features.note_lacking(mail.found_lacking)
            return self.release(mail)
        now, offset = self._clock.monotonic(), self._clock.offset
        duration_ms = round((now - mail.taken_at) * 1000)
        attempt = AttemptResult(mail.lease, mail.addressed, outcomes, duration_ms, mail.taken_at + offset, now + offset)
        worst = attempt.worst()
        if slot and worst.blame is Blame.CONNECTION:
            self.connections.rest(slot)
            if self.connections.another_may_work(slot) and not self.draining:
                self.queue.started.put(mail)  # Nothing was tried, so it goes on another connection.
                return self.dispatch()
            failure = Failure(Trouble.UNREACHABLE, worst.cause, "", attempt.began_at, attempt.ended_at)
            self._reachability.note_failure(failure)
        elif slot:
            slot.failures, self._progress_at = 0, now
            self._reachability.note_answer()
        if worst.result is Result.SENT:
            self._sent_at[mail.delivery.account_id] = now
        else:
            self._unwritten_alarms += _is_alarm(worst)
        self._attempts[worst.result].inc()
        log.info(
            "attempt",
            message_id=mail.delivery.message_id,
            notification_id=mail.delivery.notification_id,
            provider=self.name,
            result=worst.result,
            cause=worst.cause,
            ms=duration_ms,
            **({"trace_id": mail.delivery.trace_id} if mail.delivery.trace_id else {}),
        )
        mail.ended = True
        return self._context.write(self, mail, Completion(mail.delivery, mail.lease, attempt))

    def _window(self) -> int:
        window = self.queue.window()
        return min(window, self._context.health.allowance(self.name) or window)

    def _is_congested(self) -> bool:
        """Return whether mail was given back for want of a connection, and none has come free since."""
        return self._gave_back_at > self._progress_at and not self.connections.has_idle()


def _is_alarm(outcome: RecipientOutcome) -> bool:
    return outcome.result is Result.UNKNOWN or outcome.hint is Hint.THROTTLED
