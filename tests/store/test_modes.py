import asyncio

import pytest

from outboxd.store.db import AsyncDatabase, transaction
from outboxd.store.db.modes import INDEX_ONLY, Mode
from outboxd.store.reports import overview
from tests.support.waiting import eventually


def test_a_function_runs_in_the_mode_that_it_declares_and_in_no_other(outbox):
    outbox.accept(2)
    assert [queue.size for queue in outbox.database.run(overview.queues)] == [2]
    with pytest.raises(RuntimeError, match="queues was called in a transaction of the wrong mode"):
        outbox.database.run(lambda connection: overview.queues(connection))


async def test_a_begin_that_is_answered_after_its_deadline_is_tried_again(database_url, database_link):
    @transaction(Mode(INDEX_ONLY.settings, deadline_seconds=1))
    def work(connection):
        return connection.exec_driver_sql("SELECT 7").scalar()

    database, begin = AsyncDatabase(database_link.route(database_url)), database_link.hold(b"BEGIN")
    running = asyncio.create_task(database.run(work))
    await eventually(lambda: begin.fired)
    asyncio.get_running_loop().call_later(1.2, begin.release)

    assert await running == 7
    await database.close()
