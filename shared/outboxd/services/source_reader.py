"""Moves one batch of rows from an application's table into outboxd.

The rows are locked, accepted and only then deleted. After a crash in between, their keys replay their receipts.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from outboxd.auth.principal import Principal
from outboxd.errors import Internal, OutboxdError
from outboxd.intake.model import RowRefusal, SourceRow, Submission
from outboxd.intake.rows import parse_row, refusal_of
from outboxd.mail.request_fields import MAX_BODY
from outboxd.runtime.logs import describe_error, log
from outboxd.services.accept import AcceptResult
from outboxd.store.sources.connection import Link, SourceConnection
from outboxd.store.sources.table import Table

MAX_ROWS = 500
MAX_BYTES = 1024 * 1024
LARGE_BYTES = 1024 * 1024
HOLD_SECONDS = 2.5  # How long the rows stay locked while they are being accepted.
RESERVE_SECONDS = 30
ACCEPTING = "outboxd is accepting it."
ROWS_A_TURN = 50  # HTTP requests get the event loop after each so many rows are parsed.

Accept = Callable[[Sequence[Submission]], Awaitable[list[AcceptResult]]]


class Moved(NamedTuple):
    row: SourceRow
    result: AcceptResult
    replayed: bool = False


def is_full(batch: Sequence[Moved]) -> bool:
    """Return whether a batch reached a limit, so that more rows may be due."""
    return len(batch) >= MAX_ROWS or sum(moved.row.size for moved in batch) >= MAX_BYTES


class SourceReader:
    def __init__(self, connection: SourceConnection, table: Table, accept: Accept) -> None:
        self._connection, self._table, self._accept = connection, table, accept

    async def move_batch(self, principal: Principal) -> list[Moved]:
        """Return what became of each row that was taken.

        The application's transaction must be short. So a large row, or a batch that is slow to commit, is given a
        retry time that keeps other readers off it, and is finished in later transactions.
        """
        async with self._connection.transaction() as link:
            rows = await self._table.lock_due(link, MAX_ROWS, MAX_BYTES, LARGE_BYTES)
            large = [row for row in rows if LARGE_BYTES < row.size <= MAX_BODY]
            accepting = asyncio.create_task(self._accept_rows(principal, [row for row in rows if row not in large]))
            in_time, _ = await asyncio.wait([accepting], timeout=HOLD_SECONDS)
            if in_time:
                await self._settle(link, accepting.result())
            reserved = large if in_time else rows
            await self._table.refuse(link, [RowRefusal(row.id, ACCEPTING, RESERVE_SECONDS) for row in reserved])
        moved = await accepting
        if not in_time:
            await self._settle_apart(moved)
        for row in large:
            async with self._connection.transaction() as link:
                whole = await self._table.read(link, row)
            moved += await self._settle_apart(await self._accept_rows(principal, whole))
        return moved

    async def _accept_rows(self, principal: Principal, rows: list[SourceRow]) -> list[Moved]:
        moved, parsed = [], []
        for count, row in enumerate(rows, 1):
            try:
                is_large = row.size > LARGE_BYTES
                one = await asyncio.to_thread(parse_row, principal, row) if is_large else parse_row(principal, row)
                parsed.append((row, one))
            except OutboxdError as error:
                moved.append(Moved(row, error))
            except Exception as error:  # A fault of ours must not let one row stop the rest.
                log.error("source.parse_failed", row_id=row.id, **describe_error(error))
                moved.append(Moved(row, Internal("This row could not be read.")))
            if count % ROWS_A_TURN == 0:
                await asyncio.sleep(0)
        results = await self._accept([submission for _, submission in parsed]) if parsed else []
        for (row, submission), result in zip(parsed, results, strict=True):
            replayed = not isinstance(result, OutboxdError) and result.id != submission.message_id
            moved.append(Moved(row, result, replayed))
        return moved

    async def _settle(self, link: Link, moved: list[Moved]) -> None:
        refusals = [refusal_of(row, result) for row, result, _ in moved if isinstance(result, OutboxdError)]
        await self._table.delete(link, [row.id for row, result, _ in moved if not isinstance(result, OutboxdError)])
        await self._table.refuse(link, refusals)

    async def _settle_apart(self, moved: list[Moved]) -> list[Moved]:
        async with self._connection.transaction() as link:
            await self._settle(link, moved)
        return moved
