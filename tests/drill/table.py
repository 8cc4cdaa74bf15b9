"""The application's table as a way in. It is in a second database, on the server that the faults crash."""

import asyncio
import json

import psycopg

from outboxd.store.sources import ddl
from tests.drill.databases import database_url

INSERT = "INSERT INTO outboxd_outbox (key, message) SELECT * FROM unnest(%s::text[], %s::text[])"


class ApplicationTable:
    def __init__(self, database):
        url = database_url(database.ports, "shop")
        self.url = f"{url}?target_session_attrs=read-write&connect_timeout=5"
        self.sources = {"shop": {"database_url": url, "account": "acme", "client": "default"}}
        self._connection, self._in_use = None, asyncio.Lock()
        with database.connect() as server:
            server.execute("CREATE DATABASE shop")
        with psycopg.connect(self.url) as shop:
            shop.execute(ddl.create_table("outboxd_outbox"))

    async def insert(self, keys, messages):
        """Returns whether the rows are known to be committed.

        First it rolls back another row, for which the checker would find a message that nobody sent.
        """
        texts = [json.dumps(message) for message in messages]
        async with self._in_use:
            try:
                shop = self._connection = self._connection or await psycopg.AsyncConnection.connect(self.url)
                await shop.execute(INSERT, [[f"{keys[0]}rolled-back"], texts[:1]])
                await shop.rollback()
                await shop.execute(INSERT, [keys, texts])
                await shop.commit()
            except psycopg.OperationalError:
                await self.aclose()
                return False
        return True

    async def aclose(self):
        connection, self._connection = self._connection, None
        if connection:
            await connection.close()
