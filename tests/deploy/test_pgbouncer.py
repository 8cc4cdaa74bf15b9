"""Everything works through PgBouncer in transaction mode, with a pool of two."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import text

from outboxd.store.db import Database, schema
from outboxd_migrations.migrate import migrate
from tests.support.pgbouncer import PgBouncer
from tests.support.scripted import once_each

pytestmark = pytest.mark.needs("pgbouncer")


@pytest.mark.parametrize("prepared_statements", [None, False], ids=["by default", "unprepared"])
def test_an_api_and_two_workers_share_two_connections(site, relay, prepared_statements):
    with PgBouncer(site.database_url) as bouncer:
        site.settings |= {"database_url": bouncer.url, "prepared_statements": prepared_statements}
        processes = [site.start_worker(wait=False), site.start_worker(wait=False), site.start_api()]
        for worker in processes[:2]:
            worker.wait_for(lambda worker=worker: worker.events("worker.started"))
        relay.answer("dot", "451 4.3.0 Try later", times=20)

        with ThreadPoolExecutor(8) as senders:
            receipts = list(senders.map(lambda _: site.send(), range(150)))
        site.wait_until_drained()

        assert relay.copies_by_id() == once_each(receipts)
        assert site.message(receipts[0])["state"] == "sent"
        assert [process.stop() for process in processes] == [0, 0, 0]
    assert [event for process in processes for event in process.events() if event["level"] == "error"] == []


def test_migrations_run_through_it(empty_database_url):
    with PgBouncer(empty_database_url) as bouncer, Database(bouncer.url) as database:
        migrate(bouncer.url)
        assert database.run(schema.current_revision) == schema.REVISION


@pytest.mark.parametrize(
    ("pooled", "setting", "expected"),
    [(False, None, True), (True, None, False), (False, False, False), (True, True, True)],
)
def test_unless_told_statements_are_prepared_only_on_a_direct_connection(database_url, pooled, setting, expected):
    def prepares(connection):
        for _ in range(3):
            connection.execute(text("SELECT count(*) FROM outbox"))
        return connection.scalar(text("SELECT count(*) > 0 FROM pg_prepared_statements"))

    with PgBouncer(database_url) as bouncer:
        url = bouncer.url if pooled else database_url
        with Database(url, prepared_statements=setting) as database:
            assert database.run(prepares) is expected
