"""What the HTTP API and the SMTP server both need to accept mail."""

from collections.abc import Coroutine
from typing import Any

from outboxd.config.settings import Settings
from outboxd.runtime.wakeups import Wakeups
from outboxd.services.batch_writer import BatchWriter
from outboxd.services.commit_watch import CommitWatch
from outboxd.store.identity import credentials
from outboxd_api.public.batched_lookups import BatchedLookups
from outboxd_api.public.pools import Pools


class Intake:
    def __init__(self, settings: Settings) -> None:
        self.pools = pools = Pools.open(settings)
        self.commit_watch = CommitWatch(pools.writers)
        self.credentials = BatchedLookups(pools.credentials, credentials.find_many)
        self._wakeups = wakeups = Wakeups(settings.redis_url)
        self.writer = BatchWriter(pools.writers, pools.large_writer, self.commit_watch, settings, wakeups.announce)

    def loops(self) -> list[Coroutine[Any, Any, object]]:
        """Return the loops that must run for as long as mail is accepted."""
        return [
            self._wakeups.publish_forever(),
            self.commit_watch.probe_forever(),
            self.credentials.look_up_forever(),
            *self.writer.writers(),
        ]
