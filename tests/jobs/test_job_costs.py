"""The rows that jobs read follow the work that they do, whatever the planner believes about the tables."""

import pytest
from sqlalchemy import text

from outboxd.services.retention import Sweep
from outboxd.services.save import save_deliveries
from outboxd.store import jobs
from outboxd.store.queue import deliveries
from outboxd.store.webhooks import webhook_queue
from outboxd.store.webhooks.webhook_queue import WebhookAttempt
from tests.jobs.steps import finish, settings_of, subscribe

MANY = 600
ROWS_READ = text("""
    SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relnamespace = 'outboxd'::regnamespace
""")


def rows_read(outbox, work):
    def counted(connection):
        before = connection.scalar(ROWS_READ)
        work(connection)
        return connection.scalar(ROWS_READ) - before

    return outbox.database.run(counted)


@pytest.mark.parametrize("analysed", ["never", "when nearly empty", "when full"])
def test_no_step_reads_the_backlog_or_the_history(outbox, analysed):
    def prune(connection):
        while not sweep.done:
            sweep.next_batch(connection)

    def announce(connection):
        [delivery] = deliveries.lock(connection, held[:1])
        delivery.recipients[0].state = "failed"
        save_deliveries(connection, [delivery])

    def deliver_three(connection):
        due = webhook_queue.due(connection, endpoint.id, 3)
        webhook_queue.record(connection, endpoint.id, [WebhookAttempt(event.id, "HTTP 204") for event in due], 60)

    endpoint, sweep = subscribe(outbox), Sweep(settings_of(outbox))
    finish(outbox, count=3)
    if analysed == "when nearly empty":
        outbox.sql("VACUUM ANALYZE")
    held = finish(outbox, "unknown", count=MANY, if_unsure="hold")
    outbox.sql("UPDATE outcomes SET changed_at = now() - interval '100 days'")
    finish(outbox, count=MANY)
    outbox.sql("UPDATE webhook_events SET state = 'delivered', due_at = NULL WHERE type = 'held'")
    outbox.sql("VACUUM ANALYZE" if analysed == "when full" else "REINDEX TABLE webhook_events")

    steps = [prune, announce, deliver_three, lambda connection: jobs.lease_due(connection, 15, 8)]
    read = [rows_read(outbox, step) for step in steps]

    assert (sweep.removed["histories"], outbox.count("webhook_events WHERE attempts = 1")) == (3, 3)
    assert all(0 < rows < 100 for rows in read), read
