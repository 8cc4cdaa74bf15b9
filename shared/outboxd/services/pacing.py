"""Keeps a replay to its rate.

A replay spaces out its due times, but mail piles up whenever it cannot go: in a pause, an outage or a want of workers.
So each mail also needs a turn when its lease is started. One that gets no turn is given a later slot.
"""

from collections.abc import Mapping
from datetime import datetime, timedelta

from sqlalchemy import Connection

from outboxd.store.queue import paces
from outboxd.store.queue.claims import Claim

# Unused turns are kept this long, so that a mail which is a little late costs the next one nothing.
SLACK = timedelta(seconds=0.25)


class ReplayPacer:
    """The paces of some claims, locked for one transaction. If no claim is paced, it runs no statement."""

    def __init__(self, connection: Connection, paced_by: Mapping[str, int], now: datetime) -> None:
        self._connection, self._paced_by, self._now = connection, paced_by, now
        self._slots: dict[str, datetime] = {}
        locked = paces.lock(connection, set(paced_by.values())) if paced_by else ()
        self._paces: dict[int | None, paces.Pace] = {pace.run_id: pace for pace in locked}

    def take_turn(self, claim: Claim) -> bool:
        """Return whether this claim may be started. If not, `save` ends its lease."""
        if not (pace := self._paces.get(self._paced_by.get(claim[0]))):
            return True
        gap = timedelta(seconds=1 / pace.rate)
        if pace.next_turn_at <= self._now:
            pace.next_turn_at = max(pace.next_turn_at, self._now - SLACK) + gap
            return True
        slot = self._slots[claim[0]] = max(pace.next_slot_at, pace.next_turn_at)
        pace.next_slot_at = slot + gap
        return False

    def save(self) -> None:
        for pace in self._paces.values():
            paces.save(self._connection, pace)
        paces.hold_back(self._connection, self._slots)
