"""Removes data that has outlived its retention window."""

from collections import deque
from datetime import UTC, datetime, timedelta

from sqlalchemy import Connection

from outboxd.config.settings import Settings
from outboxd.store import audit, retention
from outboxd.store.db import db_now

# A request that began before a token or a quota window ended may still be using it.
GRACE_SECONDS = 3600


class Sweep:
    """One pass over everything that is due. Run `next_batch`, each in its own transaction, until it is `done`."""

    def __init__(self, settings: Settings) -> None:
        self._steps: dict[str, tuple[retention.Step, float]] = {
            "receipts": (retention.tombstone_receipts, 0),
            "sensitive": (retention.erase_expired, 0),
            "contents": (retention.erase_contents, min(settings.content_seconds, settings.history_seconds)),
            "histories": (retention.delete_history, settings.history_seconds),
            "stranded_events": (retention.fail_stranded_webhooks, settings.webhook_give_up_seconds),
            "events": (retention.delete_webhooks, settings.event_seconds),
            "tokens": (retention.delete_tokens, GRACE_SECONDS),
            "meters": (retention.delete_quota_counters, GRACE_SECONDS),
        }
        self._left = deque(self._steps)
        self._began: datetime | None = None
        self._reached: datetime | None = None
        self.removed = dict.fromkeys(self._steps, 0)

    @property
    def done(self) -> bool:
        return not self._left

    def next_batch(self, connection: Connection) -> None:
        # Windows are measured from the sweep's start, so that it ends however fast new rows come due.
        self._began = self._began or db_now(connection)
        name = self._left[0]
        step, window_seconds = self._steps[name]
        after, before = self._reached or datetime.min.replace(tzinfo=UTC), self._began - timedelta(0, window_seconds)
        removed, self._reached = step(connection, retention.Span(after, before))
        self.removed[name] += removed
        if self._reached is None:
            self._left.popleft()

    def record(self, connection: Connection, actor: str) -> None:
        """Write the audit entry for a sweep that a person asked for."""
        if any(self.removed.values()):
            audit.record(connection, actor, "prune", detail=self.removed)
