"""Finds the principal of a secret's hash."""

from outboxd.auth.principal import Principal
from outboxd.store.db import AsyncDatabase
from outboxd.store.identity import credentials
from outboxd_api.public.batched_lookups import BatchedLookups


class CredentialLookups(BatchedLookups[bytes, Principal]):
    def __init__(self, database: AsyncDatabase) -> None:
        super().__init__(database, credentials.find_many)
