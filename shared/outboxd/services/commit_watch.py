"""Knows whether the database can commit, so that posts are refused at once while it cannot."""

import asyncio
from collections.abc import Callable
from typing import NoReturn

from outboxd.errors import CannotCommit
from outboxd.runtime.logs import log
from outboxd.store.db import AsyncDatabase, commit_probe, schema

MIN_GAP_SECONDS = 0.2


class CommitWatch:
    """Runs one probe at a time: when it is asked to, and then for as long as there is a fault."""

    def __init__(self, database: AsyncDatabase) -> None:
        self.fault: CannotCommit | None = None
        self.on_fault: Callable[[CannotCommit], None] = lambda fault: None
        self._database = database
        self._wanted = asyncio.Event()
        self._waiting: list[asyncio.Future[Exception | None]] = []

    def suspect(self) -> None:
        """Ask for a probe, without waiting for it."""
        self._wanted.set()

    async def check(self) -> None:
        """Wait for the next probe, and raise its error if it fails. A known fault is raised at once."""
        if self.fault:
            raise CannotCommit(self.fault.cause, self.fault.fix)
        self._waiting.append(result := asyncio.get_running_loop().create_future())
        self._wanted.set()
        if error := await result:
            raise error

    async def probe_forever(self) -> NoReturn:
        while True:
            if not (self.fault or self._waiting):
                await self._wanted.wait()
            self._wanted.clear()
            waiting, self._waiting = self._waiting, []
            error = await self._probe()
            self._record(error if isinstance(error, CannotCommit) else None)
            for result in waiting:
                if not result.done():
                    result.set_result(error)
            await asyncio.sleep(MIN_GAP_SECONDS)

    async def _probe(self) -> Exception | None:
        try:
            await self._database.run(schema.require_current)
            await self._database.run(commit_probe.probe)
        except Exception as error:
            return error
        return None

    def _record(self, fault: CannotCommit | None) -> None:
        if fault and not self.fault:
            log.error("database.cannot_commit", cause=fault.cause, advice=fault.fix)
        self.fault = fault
        if fault:
            self.on_fault(fault)
