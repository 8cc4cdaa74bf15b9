"""The API's connections to Postgres. Each kind of work has its own, so that nothing else can keep a post waiting."""

from typing import NamedTuple, Self

from outboxd.config.settings import Settings
from outboxd.services.batch_writer import CONNECTIONS
from outboxd.store.db import AsyncDatabase


class Pools(NamedTuple):
    writers: AsyncDatabase  # The batch writer's, and the commit probe.
    large_writer: AsyncDatabase
    credentials: AsyncDatabase
    events: AsyncDatabase
    unsubscribes: AsyncDatabase
    sources: AsyncDatabase
    access_tokens: AsyncDatabase
    callers: AsyncDatabase  # Every other route. One account can hold five of these six.

    @classmethod
    def open(cls, settings: Settings) -> Self:
        def pool(size: int) -> AsyncDatabase:
            return AsyncDatabase(settings.database_url, prepared_statements=settings.prepared_statements, size=size)

        return cls(
            writers=pool(CONNECTIONS + 1),
            large_writer=pool(1),
            credentials=pool(2),
            events=pool(2),
            unsubscribes=pool(1),
            sources=pool(2),
            access_tokens=pool(1),
            callers=pool(6),
        )

    async def close(self) -> None:
        for pool in self:
            await pool.close()
