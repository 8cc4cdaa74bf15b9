"""Looks up credentials in batches, so that a flood of bad keys costs one query at a time and delays no good one."""

import asyncio
from typing import NoReturn

from outboxd.auth.principal import Principal
from outboxd.store.db import AsyncDatabase
from outboxd.store.identity import credentials


class CredentialLookups:
    def __init__(self, database: AsyncDatabase) -> None:
        self._database = database
        self._wanted: dict[bytes, asyncio.Future[Principal | None]] = {}
        self._not_empty = asyncio.Event()

    async def find(self, secret_hash: bytes) -> Principal | None:
        if secret_hash not in self._wanted:
            self._wanted[secret_hash] = asyncio.get_running_loop().create_future()
            self._not_empty.set()
        return await asyncio.shield(self._wanted[secret_hash])

    async def look_up_forever(self) -> NoReturn:
        while True:
            await self._not_empty.wait()
            self._not_empty.clear()
            batch, self._wanted = self._wanted, {}
            try:
                found = await self._database.run(credentials.find_many, list(batch))
            except Exception as error:
                for result in batch.values():
                    result.set_exception(error)
            else:
                for secret_hash, result in batch.items():
                    result.set_result(found.get(secret_hash))
