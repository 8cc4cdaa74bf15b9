"""An application: its own database, with the table in it."""

import json

import psycopg
from psycopg.rows import dict_row

from outboxd.store.sources import ddl
from tests.support.site import MESSAGE
from tests.support.waiting import wait_until

INSERT = "INSERT INTO outboxd_outbox (key, message) VALUES (%s, %s)"


class Shop:
    def __init__(self, url):
        self.url = url
        self.connection = self.connect(autocommit=True)
        self.sql(ddl.create_table("outboxd_outbox"))

    def connect(self, **options):
        return psycopg.connect(self.url, row_factory=dict_row, client_encoding="utf8", **options)

    def source(self, **settings):
        return {"database_url": self.url, "account": "acme"} | settings

    def sql(self, statement, *parameters):
        cursor = self.connection.execute(statement, parameters or None)
        return cursor.fetchall() if cursor.description else None

    def insert(self, key, connection=None, **fields):
        """The key is also put in the metadata, where a test can read it back."""
        message = MESSAGE | {"metadata": {"name": key}} | fields
        (connection or self.connection).execute(INSERT, [key, json.dumps(message)])

    def rows(self):
        found = self.sql("SELECT id, key, problem, retry_at, retry_reason FROM outboxd_outbox")
        return {row["key"]: row for row in found}

    def wait_until_empty(self):
        wait_until(lambda: not self.rows())


def accepted(site):
    """The names of the messages, sorted."""
    return sorted(row["name"] for row in site.sql("SELECT metadata->>'name' AS name FROM messages"))
