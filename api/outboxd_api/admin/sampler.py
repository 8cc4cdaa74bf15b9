"""Keeps the samples behind the console's charts."""

import asyncio
from typing import NoReturn

from sqlalchemy import Connection

from outboxd.errors import DatabaseError
from outboxd.oncall import backlog
from outboxd.runtime.logs import describe_error, log
from outboxd.store.bulk import runs
from outboxd.store.db import SEARCH, AsyncDatabase, transaction
from outboxd.store.reports import overview, samples

SAMPLE_SECONDS = 15
MARKS_TRIMMED_A_STEP = 5000


async def sample_forever(database: AsyncDatabase) -> NoReturn:
    while True:
        try:
            caught_up = await database.run(sample)
        except DatabaseError as error:
            log.warning("sample.missed", **describe_error(error))
            caught_up = True
        await asyncio.sleep(SAMPLE_SECONDS if caught_up else 0)


@transaction(SEARCH)
def sample(connection: Connection) -> bool:
    runs.trim(connection, MARKS_TRIMMED_A_STEP)
    return samples.record(connection, backlog.oldest(overview.queues(connection)))
