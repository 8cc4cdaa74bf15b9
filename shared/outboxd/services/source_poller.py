"""The two loops that an API process runs for each source: one moves its rows, and one reports on it."""

import asyncio
import contextlib
from collections import Counter as Tally
from typing import NoReturn

from prometheus_client import Counter

from outboxd.auth.principal import Principal
from outboxd.config.sources import SourceSettings
from outboxd.errors import DatabaseError, DatabaseUnavailable, OutboxdError
from outboxd.intake.rows import refusal_of
from outboxd.runtime.logs import describe_error, log
from outboxd.services import sources
from outboxd.services.source_reader import Accept, Moved, SourceReader, is_full
from outboxd.store.db import AsyncDatabase
from outboxd.store.sources.connection import SourceConnection
from outboxd.store.sources.table import Table

POLL_SECONDS = 1 / 6
RETRY_SECONDS = 1
REPORT_SECONDS = 5
MIN_REPORT_SECONDS = 1
PRINCIPAL_SECONDS = 1
# A backlog is moved by several readers, so that one parses while another waits for a database.
READERS = 3

_ROWS = Counter("outboxd_source_rows", "Rows taken from a source, by what became of them.", ["source", "result"])


class SourcePoller:
    def __init__(self, name: str, source: SourceSettings, database: AsyncDatabase, accept: Accept) -> None:
        self._name, self._source, self._database = name, source, database
        self._table = Table(source.table)
        self._connections = [SourceConnection(source.database_url) for _ in range(READERS)]
        self._readers = [SourceReader(connection, self._table, accept) for connection in self._connections]
        self._for_reports = SourceConnection(source.database_url)
        self._principal: Principal | None = None
        self._error: str | None = None
        self._has_news = asyncio.Event()

    async def run_forever(self) -> None:
        try:
            async with asyncio.TaskGroup() as loops:
                loops.create_task(self._poll_forever())
                loops.create_task(self._report_forever())
        finally:
            await self.close()

    async def close(self) -> None:
        for connection in [*self._connections, self._for_reports]:
            await connection.close()

    async def poll(self) -> None:
        """Move every row that is due."""
        async with self._connections[0].borrow() as link:
            is_due = await self._table.has_due_rows(link)
        if is_due and await self._move_batch(self._readers[0]):
            await self._move_backlog()
        self._note_error(None)

    async def report(self) -> None:
        """Record the table's backlog and rejected rows, and whatever stops this process from moving them."""
        survey = None
        try:
            async with self._for_reports.transaction() as link:
                survey = await self._table.survey(link)
                await self._table.clear_problems(link, [row.id for row in survey.rows if row.problem == ""])
            await self._current_principal()
            error = self._error
        except OutboxdError as failure:
            error = _cause(failure)
        await self._database.run(sources.report, self._name, self._source, survey, error)

    async def _poll_forever(self) -> NoReturn:
        while True:
            try:
                await self.poll()
            except Exception as error:  # Nothing about one source may end the process.
                self._note_error(error)
                await asyncio.sleep(RETRY_SECONDS)
            await asyncio.sleep(POLL_SECONDS)

    async def _report_forever(self) -> NoReturn:
        while True:
            self._has_news.clear()
            try:
                await self.report()
            except Exception as error:
                log.warning("source.report_failed", source=self._name, **describe_error(error))
            await asyncio.sleep(MIN_REPORT_SECONDS)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(REPORT_SECONDS - MIN_REPORT_SECONDS):
                    await self._has_news.wait()

    async def _move_backlog(self) -> None:
        failures = await asyncio.gather(*map(self._drain, self._readers), return_exceptions=True)
        for connection in self._connections[1:]:
            await connection.close()
        if failure := next(filter(None, failures), None):
            raise failure

    async def _drain(self, reader: SourceReader) -> None:
        while await self._move_batch(reader):
            pass

    async def _move_batch(self, reader: SourceReader) -> bool:
        """Return whether more rows may be due."""
        moved = await reader.move_batch(await self._current_principal())
        self._record(moved)
        # While our own database fails, taking more rows would only rewrite the application's table.
        for one in moved:
            if isinstance(one.result, DatabaseUnavailable):
                raise one.result
        self._note_error(None)
        return is_full(moved)

    async def _current_principal(self) -> Principal:
        known = self._principal
        if not known or (known.now() - known.read_at).total_seconds() > PRINCIPAL_SECONDS:
            known = self._principal = await self._database.run(sources.principal_of, self._name, self._source)
        return known

    def _record(self, moved: list[Moved]) -> None:
        """Count and log a batch. An accepted row needs no line of its own, because the audit trail has its ID."""
        counts: Tally[str] = Tally()
        for row, result, replayed in moved:
            if isinstance(result, OutboxdError):
                outcome = "rejected" if refusal_of(row, result).retry_seconds is None else "deferred"
                log.warning(f"source.row_{outcome}", source=self._name, row_id=row.id, code=result.code)
                self._has_news.set()
            else:
                outcome = "replayed" if replayed else "accepted"
            counts[outcome] += 1
        for outcome, count in counts.items():
            _ROWS.labels(self._name, outcome).inc(count)
        if counts:
            log.info("source.batch", source=self._name, **counts)

    def _note_error(self, error: Exception | None) -> None:
        """Remember why polling fails. Only a change is logged."""
        cause = _cause(error) if error else None
        if cause == self._error:
            return
        self._error = cause
        self._has_news.set()
        if error:
            details = {"cause": cause} if isinstance(error, OutboxdError) else describe_error(error)
            log.warning("source.failing", source=self._name, **details)
        else:
            log.info("source.recovered", source=self._name)


def _cause(error: Exception) -> str:
    if isinstance(error, DatabaseError):
        return f"outboxd's own database fails: {error.cause}"
    if isinstance(error, OutboxdError):
        return str(error)
    return f"An unexpected {type(error).__name__}. The API's log has its stack."
