"""Tells a wrong setting from bad mail. When a provider refuses a sender again and again, the sender is paused."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from outboxd.delivery.results import Hint, Result
from outboxd.services.complete import Completion

STREAK_LENGTH = 5
STREAK_WAIT_SECONDS = 1
MAX_SENDERS_WATCHED = 10_000


@dataclass
class _Streak:
    cause: str
    length: int = 0
    undecided: list[Completion] = field(default_factory=list)


class SenderBreaker:
    """Stands between one provider's reports and the settler."""

    def __init__(self, record: Callable[[Completion], None]) -> None:
        self._record = record
        self._streaks: dict[tuple[int, str], _Streak] = {}

    def pass_on(self, completion: Completion) -> None:
        delivery, attempt = completion.delivery, completion.attempt
        assert attempt
        sender = delivery.account_id, delivery.sender
        outcome = attempt.worst()
        if attempt.anyone_sent():
            self._streaks.pop(sender, None)
        elif outcome.hint is Hint.NOT_ABOUT_RECIPIENT and outcome.result is Result.REFUSED:
            if completion.sender_pause:  # A probe.
                return self._pause_sender(completion)
            # Mail that was parked is free again only because a probe got through, so now the fault is its own.
            if not delivery.parked_by:
                return self._extend_streak(sender, outcome.cause, completion)
        return self._record(completion)

    def _extend_streak(self, sender: tuple[int, str], cause: str, completion: Completion) -> None:
        streak = self._streaks.get(sender)
        if streak is None or streak.cause != cause:
            if len(self._streaks) >= MAX_SENDERS_WATCHED:
                self._streaks.clear()
            streak = self._streaks[sender] = _Streak(cause)
        streak.length += 1
        streak.undecided.append(completion)
        if streak.length >= STREAK_LENGTH:
            while streak.undecided:
                self._pause_sender(streak.undecided.pop())
        else:
            # The first of a run wait a moment for the rest, so that a wrong setting fails none of a backlog.
            asyncio.get_running_loop().call_later(STREAK_WAIT_SECONDS, self._record_undecided, streak)

    def _record_undecided(self, streak: _Streak) -> None:
        while streak.undecided:
            self._record(streak.undecided.pop())

    def _pause_sender(self, completion: Completion) -> None:
        assert completion.attempt
        completion.attempt = completion.attempt.reclassify(
            Result.UNAVAILABLE, where=lambda one: one.hint is Hint.NOT_ABOUT_RECIPIENT
        )
        completion.park = True
        self._record(completion)
