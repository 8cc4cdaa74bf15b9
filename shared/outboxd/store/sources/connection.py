"""A connection to an application's database.

That database is not ours, so `store.db` does not fit it: it keeps its own search path, may be of any encoding or an
older version, and has a transaction held open while we write to ours. Nothing is left in the session, so a pooler in
transaction mode may stand in front of it.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from outboxd.errors import SourceUnavailable
from outboxd.store.db.deadlines import cut
from outboxd.store.db.engine import CONNECTION_DEFAULTS

Link = psycopg.AsyncConnection[tuple[Any, ...]]

TRANSACTION_SECONDS = 5

# The server has limits of its own, for a process that is frozen or has lost its link.
STATEMENT_LIMIT = "SET LOCAL statement_timeout = '4s'"
_BEGIN = f"""
    BEGIN ISOLATION LEVEL READ COMMITTED; {STATEMENT_LIMIT}; SET LOCAL idle_in_transaction_session_timeout = '4s';
    SET LOCAL tcp_user_timeout = '4s'; SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off;
    SET LOCAL jit = off;
    SELECT set_config(name, '{TRANSACTION_SECONDS}s', true) FROM CAST('transaction_timeout' AS text) name
    WHERE current_setting(name, true) IS NOT NULL  -- It is new in Postgres 17.
"""


class SourceConnection:
    """It connects when it is first used, and again after any failure."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._link: Link | None = None

    @contextlib.asynccontextmanager
    async def borrow(self) -> AsyncIterator[Link]:
        """Yield the link, in autocommit mode. It is cut if the block lasts too long."""
        try:
            link = self._link = self._link or await self._connect()
        except psycopg.Error as error:
            raise _unavailable(error) from error
        loop = asyncio.get_running_loop()
        deadline = loop.time() + TRANSACTION_SECONDS
        timer = loop.call_at(deadline, cut, link)
        try:
            yield link
        except BaseException as error:
            overdue = loop.time() >= deadline - 0.01
            await self.close()  # This also rolls back.
            if not isinstance(error, psycopg.Error):
                raise
            late = SourceUnavailable(f"The database did not answer within {TRANSACTION_SECONDS} seconds.")
            raise late if overdue else _unavailable(error) from error
        finally:
            timer.cancel()

    @contextlib.asynccontextmanager
    async def transaction(self) -> AsyncIterator[Link]:
        async with self.borrow() as link:
            await link.execute(_BEGIN)
            yield link
            await link.execute("COMMIT")

    async def close(self) -> None:
        link, self._link = self._link, None
        if link:
            await link.close()

    async def _connect(self) -> Link:
        try:
            named = conninfo_to_dict(self._url)
        except psycopg.Error:  # Its text may quote the password.
            raise SourceUnavailable("Its database_url is not a URL that libpq can read.") from None
        options: dict[str, Any] = CONNECTION_DEFAULTS | named | {"client_encoding": "utf8"}
        return await psycopg.AsyncConnection.connect(autocommit=True, prepare_threshold=None, **options)


def _unavailable(error: psycopg.Error) -> SourceUnavailable:
    """Keep only the first line, because the details that follow can quote a row."""
    summary = " ".join(str(error).partition("\n")[0].split()).removesuffix(".")
    if isinstance(error, psycopg.errors.UndefinedTable | psycopg.errors.UndefinedColumn):
        return SourceUnavailable(f"{summary}. `outboxd sources schema` prints the table that is needed.")
    return SourceUnavailable(f"{summary}.")
