"""What every on-call function is given: the database, the providers, and who is acting."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from outboxd.config.providers import ProviderSettings
from outboxd.mail.allowlist import Allowlist
from outboxd.net.public_addresses import Network
from outboxd.services import pauses
from outboxd.store.db import Database
from outboxd.store.identity import accounts
from outboxd.store.identity.accounts import Account
from outboxd.store.pauses import PauseTarget


class AdminContext(NamedTuple):
    database: Database
    providers: Mapping[str, ProviderSettings]  # Often empty: on-call needs only the database URL.
    actor: str
    only_accounts: Sequence[str] | None = None  # What a limited viewer may see. None for all.
    allowlist: Allowlist | None = None
    webhook_networks: Sequence[Network] = ()  # The private ranges that endpoints may have.

    def account(self, connection: Connection, name: str) -> Account:
        """Return an account. One that the caller may not see is reported as missing."""
        if self.only_accounts is not None and name not in self.only_accounts:
            raise accounts.not_found(name)
        return accounts.get_by_name(connection, name)

    def accounts(self, connection: Connection) -> list[Account]:
        return accounts.list_all(connection, self.only_accounts)

    def set_paused(
        self, target: PauseTarget, name: str, paused: bool, reason: str | None, seen_version: int | None = None
    ) -> pauses.PauseChange:
        change = (target, name, paused, reason)
        return self.database.run(pauses.set_paused, self.actor, *change, self.providers, seen_version)
