"""Looks things up in batches, so that a flood of bad keys costs one query at a time and delays no good one."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Generic, NoReturn, TypeVar

from sqlalchemy import Connection

from outboxd.store.db import AsyncDatabase

Wanted = TypeVar("Wanted")
Found = TypeVar("Found")


class BatchedLookups(Generic[Wanted, Found]):
    def __init__(
        self, database: AsyncDatabase, find_many: Callable[[Connection, list[Wanted]], Mapping[Wanted, Found]]
    ) -> None:
        self._database, self._find_many = database, find_many
        self._wanted: dict[Wanted, asyncio.Future[Found | None]] = {}
        self._not_empty = asyncio.Event()

    async def find(self, wanted: Wanted) -> Found | None:
        if wanted not in self._wanted:
            self._wanted[wanted] = asyncio.get_running_loop().create_future()
            self._not_empty.set()
        return await asyncio.shield(self._wanted[wanted])

    async def look_up_forever(self) -> NoReturn:
        while True:
            await self._not_empty.wait()
            self._not_empty.clear()
            batch, self._wanted = self._wanted, {}
            try:
                found = await self._database.run(self._find_many, list(batch))
            except Exception as error:
                for result in batch.values():
                    result.set_exception(error)
            else:
                for wanted, result in batch.items():
                    result.set_result(found.get(wanted))
