import asyncio

import pytest

from outboxd.config.settings import Settings
from outboxd.config.sources import SourceSettings
from outboxd.services import accept
from outboxd.services.source_poller import SourcePoller
from outboxd.store.db import AsyncDatabase
from tests.sources.shop import Shop


@pytest.fixture
def shop(empty_database_url):
    application = Shop(empty_database_url)
    with application.connection:
        yield application


@pytest.fixture
async def new_poller(outbox):
    """Makes pollers whose steps the test calls. Each awaits `before_accept` while it has rows locked."""
    database, settings, made = AsyncDatabase(outbox.database_url), Settings(database_url=outbox.database_url), []

    def make(source, before_accept=lambda: asyncio.sleep(0)):
        async def write(submissions):
            await before_accept()
            return await database.run(accept.accept, submissions, settings)

        made.append(SourcePoller("shop", SourceSettings(**source), database, write))
        return made[-1]

    yield make
    for one in [*made, database]:
        await one.close()


@pytest.fixture
def poller(new_poller, shop):
    return new_poller(shop.source())
