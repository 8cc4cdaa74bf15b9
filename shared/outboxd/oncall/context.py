"""What every on-call function works with."""

from collections.abc import Mapping
from typing import NamedTuple

from outboxd.config.providers import ProviderSettings
from outboxd.store.db.engine import Database


class AdminContext(NamedTuple):
    database: Database
    providers: Mapping[str, ProviderSettings]  # Often empty: on-call needs only the database URL.
    actor: str
