"""Tells a wrong setting from bad mail. When a provider refuses a sender again and again, the sender is paused."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from outboxd.delivery.results import Hint, Result
from outboxd.services.complete import Settlement

RUN_LENGTH = 5
WAIT_FOR_A_RUN_SECONDS = 1
MOST_SENDERS_WATCHED = 10_000


@dataclass
class _Run:
    cause: str
    length: int = 0
    undecided: list[Settlement] = field(default_factory=list)


class RefusalRuns:
    """Stands between one provider's reports and the settler."""

    def __init__(self, record: Callable[[Settlement], None]) -> None:
        self._record = record
        self._runs: dict[tuple[int, str], _Run] = {}

    def pass_on(self, settlement: Settlement) -> None:
        delivery, report = settlement.delivery, settlement.report
        assert report
        sender = delivery.account_id, delivery.sender
        verdict = report.gravest()
        if report.anyone_sent():
            self._runs.pop(sender, None)
        elif verdict.hint is Hint.NOT_ABOUT_RECIPIENT and verdict.result is Result.REFUSED:
            if settlement.sender_pause:  # A probe.
                return self._blame_the_setting(settlement)
            # Mail that was parked is free again only because a probe got through, so now the fault is its own.
            if not delivery.parked_by:
                return self._extend_run(sender, verdict.cause, settlement)
        return self._record(settlement)

    def _extend_run(self, sender: tuple[int, str], cause: str, settlement: Settlement) -> None:
        run = self._runs.get(sender)
        if run is None or run.cause != cause:
            if len(self._runs) >= MOST_SENDERS_WATCHED:
                self._runs.clear()
            run = self._runs[sender] = _Run(cause)
        run.length += 1
        run.undecided.append(settlement)
        if run.length >= RUN_LENGTH:
            while run.undecided:
                self._blame_the_setting(run.undecided.pop())
        else:
            # The first of a run wait a moment for the rest, so that a wrong setting fails none of a backlog.
            asyncio.get_running_loop().call_later(WAIT_FOR_A_RUN_SECONDS, self._let_fail, run)

    def _let_fail(self, run: _Run) -> None:
        while run.undecided:
            self._record(run.undecided.pop())

    def _blame_the_setting(self, settlement: Settlement) -> None:
        assert settlement.report
        settlement.report = settlement.report.recast(
            Result.UNAVAILABLE, where=lambda one: one.hint is Hint.NOT_ABOUT_RECIPIENT
        )
        settlement.park = True
        self._record(settlement)
