"""Webhooks and retention."""

import asyncio
import contextlib
import json
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import uvloop
from aiohttp import web

from bench.lab import InvalidRun, Lab, Relay
from bench.measurements import drain_rate
from bench.report import Row
from bench.sides import Outboxd
from outboxd.config.settings import Settings
from outboxd.delivery.webhook_events import WebhookType
from outboxd.services.retention import Sweep
from outboxd.services.webhooks import add as add_endpoint
from outboxd.store.db import Database
from outboxd_cli.local.ports import HOST, free_port

SIZES = (20_000, 200_000)
TABLES = ("receipts", "messages", "contents", "outcomes", "attempts", "audit", "webhook_events")
STEADY_RATE = 1000


def steady(lab: Lab) -> Iterator[Row]:
    """The outbox's size under a steady load, with Postgres's default autovacuum schedule."""
    minute = lab.seconds(60)
    with Outboxd.running(lab) as side, Relay() as relay, side.start_worker(relay) as worker:
        began = time.monotonic()
        for second in range(1, 6 * minute + 1):
            side.fill(STEADY_RATE)
            time.sleep(max(0, began + second - time.monotonic()))
            if second % minute == 0:
                [size] = side.sql("SELECT pg_total_relation_size('outbox')")
                yield Row(f"Outbox and its indexes, minute {second // minute}", " MB", size / 1e6)
        relay.wait_for(6 * minute * STEADY_RATE, worker.check)


def retention(lab: Lab) -> Iterator[Row]:
    usual, tenfold = (list(_prune(lab, lab.mails(mails))) for mails in SIZES)
    for (stage, small, _), (_, large, size) in zip(usual, tenfold, strict=True):
        yield Row(f"Prune {stage}: 20,000 to 200,000", " s", large, small, "usual size", at_most=10)
        yield Row("  Then a message takes", " bytes", size)


def webhooks(lab: Lab) -> Iterator[Row]:
    usual, tenfold = (_seconds_to_deliver(lab, lab.mails(events)) for events in SIZES)
    yield Row("Webhooks: 20,000 to 200,000", " s", tenfold, usual, "usual size", at_most=10)
    mails = lab.mails(60_000)
    with Outboxd.running(lab) as side, Relay() as relay, _endpoint(side):
        side.fill(mails)
        rate = _send(side, relay, mails, "--jobs")
    yield Row("Drain, a webhook for each mail", "/s", rate, drain_rate(lab, Outboxd, mails), "plain drain")


def _prune(lab: Lab, mails: int) -> Iterator[tuple[str, float, float]]:
    """For each window: the seconds that its pruning takes, and the bytes that a message costs afterwards."""
    stages: dict[str, dict[str, Any]] = {
        "nothing": {},
        "contents": {"content_seconds": 0.001},
        "histories and receipts": {"history_seconds": 0.001},
    }
    with Outboxd.running(lab) as side, Relay() as relay, Database(side.database_url) as database:
        side.fill(mails)
        _send(side, relay, mails, "--no-jobs")
        for stage, windows in stages.items():
            if "receipts" in stage:
                side.sql("UPDATE receipts SET expires_at = accepted_at")
            sweep, began = Sweep(Settings(database_url=side.database_url, **windows)), time.perf_counter()
            while not sweep.done:
                database.run(sweep.next_batch)
            yield stage, time.perf_counter() - began, _stored_bytes(side) / mails


def _seconds_to_deliver(lab: Lab, events: int) -> float:
    """For one `outboxd jobs` to empty one endpoint's backlog."""
    with Outboxd.running(lab) as side, Relay() as relay, _endpoint(side) as arrivals:
        side.fill(events)
        _send(side, relay, events, "--no-jobs")
        with side.deployment.start("jobs") as jobs:
            jobs.wait_until(lambda: len(arrivals) >= events, timeout=900)
    if not len(arrivals) == len({event_id for event_id, _ in arrivals}) == events:
        raise InvalidRun(f"Expected {events:,} events once each, and got {len(arrivals):,}.")
    return arrivals[-1][1] - arrivals[0][1]


def _send(side: Outboxd, relay: Relay, mails: int, option: str) -> float:
    side.deployment.send_through("relay", relay.port)
    with side.deployment.start("worker", option) as worker:
        relay.wait_for(mails, worker.check)
    return relay.verified_tally(mails)["per_second"]


@contextlib.contextmanager
def _endpoint(side: Outboxd) -> Iterator[list[tuple[str, float]]]:
    """Registers an endpoint that answers 204, and yields the ID and time of each request that it gets."""

    async def take(request: web.BaseRequest) -> web.Response:
        json.loads(await request.read())
        arrivals.append((request.headers["webhook-id"], time.perf_counter()))
        return web.Response(status=204)

    async def serve() -> None:
        runner = web.ServerRunner(web.Server(take, access_log=None))
        await runner.setup()
        await web.TCPSite(runner, HOST, port).start()
        await asyncio.to_thread(done.wait)
        await runner.cleanup()

    arrivals: list[tuple[str, float]] = []
    port, done = free_port(), threading.Event()
    with Database(side.database_url) as database:
        database.run(add_endpoint, "bench", "bench", f"http://{HOST}:{port}/", [WebhookType.SENT])
    with ThreadPoolExecutor() as pool:
        pool.submit(uvloop.run, serve())
        try:
            yield arrivals
        finally:
            done.set()


def _stored_bytes(side: Outboxd) -> int:
    """With indexes, and without dead rows."""
    side.sql(f"VACUUM FULL {', '.join(TABLES)}")
    return sum(side.sql("SELECT " + ", ".join(f"pg_total_relation_size('{table}')" for table in TABLES)))
