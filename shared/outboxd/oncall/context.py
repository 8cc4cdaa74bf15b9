"""What every on-call function is given: the database, the providers, and who is acting."""

from collections.abc import Mapping
from typing import NamedTuple

from outboxd.config.providers import ProviderSettings
from outboxd.services import pauses
from outboxd.store.db import Database
from outboxd.store.pauses import PauseTarget


class AdminContext(NamedTuple):
    database: Database
    providers: Mapping[str, ProviderSettings]  # Often empty: on-call needs only the database URL.
    actor: str

    def set_paused(
        self, target: PauseTarget, name: str, paused: bool, reason: str | None, seen_version: int | None = None
    ) -> pauses.PauseChange:
        change = (target, name, paused, reason)
        return self.database.run(pauses.set_paused, self.actor, *change, self.providers, seen_version)
