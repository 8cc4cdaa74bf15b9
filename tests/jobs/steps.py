"""The steps that the tests of jobs share."""

import asyncio
import json
import time

from outboxd.config.settings import Settings
from outboxd.delivery import actions
from outboxd.delivery.webhook_events import WebhookType
from outboxd.services.retention import Sweep
from outboxd.services.save import save_deliveries
from outboxd.services.webhooks import add as add_endpoint
from outboxd.store import jobs
from outboxd.store.db import AsyncDatabase, db_now
from outboxd.store.queue import deliveries
from outboxd_worker.jobs import webhooks
from outboxd_worker.jobs.lease import JobLease
from tests.support.outbox import ending


def settings_of(site, **settings):
    return Settings(database_url=site.database_url, **settings)


def subscribe(site, url="http://127.0.0.1:9/unused", types=tuple(WebhookType), account="acme"):
    return site.database.run(add_endpoint, "test", account, url, types)


def finish(outbox, result="sent", count=1, **fields):
    """Accepts messages and ends their first attempts with `result`. Returns their IDs."""
    message_ids = outbox.accept(count, **fields)
    while claimed := outbox.claim(1000):
        outbox.settle(*(ending(one, result) for one in claimed))
    return message_ids


def replay(connection, message_ids):
    """Returns why it was refused, if it was."""
    [delivery], now = deliveries.lock(connection, message_ids), db_now(connection)
    if not (refusal := actions.why_not_replay(delivery, now)):
        actions.replay(delivery, now, now)
        save_deliveries(connection, [delivery])
    return refusal


def queued_events(site):
    return [json.loads(row["payload"]) for row in site.sql("SELECT payload FROM webhook_events ORDER BY id")]


def webhook_tickets(site, max_failing=8):
    return [ticket for ticket in site.database.run(jobs.lease_due, 15, max_failing) if ticket.kind == "webhooks"]


def start(site, ticket):
    return site.database.run(jobs.start, ticket.job_id, ticket.token, 15)


def run_turn(site, job, **settings):
    async def turn():
        database = AsyncDatabase(site.database_url)
        tenure = JobLease(database, job, 3600, time.monotonic(), asyncio.Event())
        try:
            await database.run(jobs.finish, job, await webhooks.run(database, settings_of(site, **settings), tenure))
        finally:
            await database.close()

    asyncio.run(turn())


def deliver(site, **settings):
    """Gives a turn to each endpoint that is due, without Dramatiq."""
    for ticket in webhook_tickets(site):
        run_turn(site, start(site, ticket), **{"retry_base_seconds": 100} | settings)


def end_backoff(site):
    site.sql("UPDATE webhook_events SET due_at = now() WHERE state = 'pending'")
    site.sql("UPDATE jobs SET due_at = now()")


def prune(site, **settings):
    """What was removed, leaving out the zeros."""
    sweep = Sweep(settings_of(site, **settings))
    while not sweep.done:
        site.database.run(sweep.next_batch)
    return {what: count for what, count in sweep.removed.items() if count}
