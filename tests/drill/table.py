"""The application's table as a way in. It is in a second database, on the server that the faults crash."""

import json
from urllib.parse import urlsplit

import psycopg

from outboxd.store.sources import ddl

INSERT = "INSERT INTO outboxd_outbox (key, message) VALUES (%s, %s)"


class ApplicationTable:
    def __init__(self, server_url):
        self._url = urlsplit(server_url)._replace(path="/shop").geturl()
        with psycopg.connect(server_url, autocommit=True) as server:
            server.execute("CREATE DATABASE shop")
        with psycopg.connect(self._url) as shop:
            shop.execute(ddl.create_table("outboxd_outbox"))
        self.sources = {"shop": {"database_url": self._url, "account": "acme", "client": "default"}}

    async def insert(self, operation, message, journal):
        """Commits the row after rolling back another, for which the checker would find a message that nobody sent."""
        try:
            async with await psycopg.AsyncConnection.connect(self._url, connect_timeout=5) as shop:
                await shop.execute(INSERT, [f"{operation.key}rolled-back", json.dumps(message)])
                await shop.rollback()
                await shop.execute(INSERT, [operation.key, json.dumps(message)])
        except psycopg.OperationalError:
            operation.first_result = operation.first_result or "unconfirmed"
            journal.note("insert.failed", key=operation.key)
        else:
            operation.first_result, operation.committed = operation.first_result or "confirmed", True
            journal.note("inserted", key=operation.key)

    async def is_empty(self):
        async with await psycopg.AsyncConnection.connect(self._url) as shop:
            return not await (await shop.execute("SELECT 1 FROM outboxd_outbox LIMIT 1")).fetchone()
