"""Measures webhooks and retention: `python -m bench.jobs [NAME...]`. It needs Linux."""

import asyncio
import contextlib
import json
import os
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import psycopg
import uvloop
from aiohttp import web

from bench.lab import POSTGRES_SETTINGS, InvalidRun, Lab, Relay
from bench.measurements import _cpu_seconds
from bench.sides import Outboxd
from outboxd.settings import Settings
from outboxd.store import webhook_endpoints
from outboxd.store.database import Database
from outboxd.store.retention import Sweep
from outboxd_cli.local.child import Child
from outboxd_cli.local.ports import HOST, free_port
from outboxd_cli.local.postgres import Postgres
from outboxd_cli.local.valkey import Valkey

SIZES = (20_000, 200_000)
TABLES = ("receipts", "messages", "contents", "outcomes", "attempts", "audit", "webhook_events")
STEADY_RATE = 1000
STEADY_MINUTES = 6


def steady(lab: Lab) -> None:
    """The outbox's size under a steady load, with Postgres's default autovacuum schedule."""
    with Outboxd.running(lab) as side, Relay() as relay, side.start_worker(relay) as worker:
        began = time.monotonic()
        for second in range(1, 60 * STEADY_MINUTES + 1):
            side.fill(STEADY_RATE)
            time.sleep(max(0, began + second - time.monotonic()))
            if second % 30 == 0:
                table, indexes = _sql(side, "SELECT pg_table_size('outbox'), pg_indexes_size('outbox')")
                elapsed = time.monotonic() - began
                print(f"{elapsed:4.0f} s: table {table / 1e6:.1f} MB, indexes {indexes / 1e6:.1f} MB")
        relay.wait_for(60 * STEADY_MINUTES * STEADY_RATE, worker.check)


def retention(lab: Lab) -> None:
    """The time that each window's pruning takes, and the bytes that a message costs after it."""
    stages: dict[str, dict[str, Any]] = {
        "nothing due": {},
        "contents": {"content_seconds": 0.001},
        "histories and receipts": {"history_seconds": 0.001},
    }
    for mails in SIZES:
        with Outboxd.running(lab) as side, Relay() as relay, Database(side.database_url) as database:
            side.fill(mails)
            _send(side, relay, mails, "--no-jobs")
            for stage, windows in stages.items():
                if "receipts" in stage:
                    _sql(side, "UPDATE receipts SET expires_at = accepted_at")
                sweep, began = Sweep(Settings(database_url=side.database_url, **windows)), time.perf_counter()
                while not sweep.done:
                    database.run(sweep.next_batch)
                seconds, removed = time.perf_counter() - began, sum(sweep.removed.values())
                print(f"{mails:,}, {stage}: {removed:,} in {seconds:.3f} s. Bytes each: {_bytes_each(side, mails)}")


def webhooks(lab: Lab) -> None:
    """The rate at which one `outboxd jobs` empties one endpoint's backlog."""
    for mails in SIZES:
        with Outboxd.running(lab) as side, Relay() as relay, _endpoint(side) as arrivals:
            side.fill(mails)
            _send(side, relay, mails, "--no-jobs")
            with side.deployment.start("jobs") as jobs:
                jobs.wait_until(lambda: len(arrivals) >= mails, timeout=900)  # noqa: B023
                cpu = _cpu_seconds(jobs)
            if not len(arrivals) == len({event_id for event_id, _ in arrivals}) == mails:
                raise InvalidRun(f"Expected {mails:,} events once each, and got {len(arrivals):,}.")
            rate, size = mails / (arrivals[-1][1] - arrivals[0][1]), _bytes_each(side, mails)["webhook_events"]
            print(f"{mails:,}: {rate:,.0f} a second, {cpu / mails * 1e6:.0f} µs of CPU and {size} bytes each")


def mail(lab: Lab) -> None:
    """What jobs and an endpoint cost a worker that is draining a backlog. Medians of three."""
    cases = [(False, "--no-jobs"), (False, "--jobs"), (True, "--no-jobs"), (True, "--jobs")]
    rates: dict[tuple[bool, str], list[float]] = {case: [] for case in cases}
    for watched, option in cases * 3:
        with Outboxd.running(lab) as side, Relay() as relay, _endpoint(side) if watched else contextlib.nullcontext():
            side.fill(40_000)
            rates[watched, option].append(_send(side, relay, 40_000, option))
    for (watched, option), found in rates.items():
        spread = ", ".join(f"{rate:,.0f}" for rate in found)
        print(f"{'one' if watched else 'no'} endpoint, {option}: {statistics.median(found):,.0f} a second ({spread})")


def idle(lab: Lab) -> None:
    """A worker's time from launch to its first mail, and its CPU with nothing due and one endpoint registered."""
    with Outboxd.running(lab) as side, Relay() as relay:
        starts: dict[str, list[float]] = {"--no-jobs": [], "--jobs": []}
        for option in list(starts) * 5:
            side.fill(1)
            relay.forget()
            began = time.perf_counter()
            with _worker(side, relay, option) as worker:
                worker.wait_until(lambda: relay.tally()["count"])
                starts[option].append(time.perf_counter() - began)

        def percent_of_a_core(worker: Child) -> float:
            time.sleep(20)  # Past any lease that the workers above left behind.
            before = _cpu_seconds(worker)
            time.sleep(60)
            worker.check()
            return 100 * (_cpu_seconds(worker) - before) / 60

        with _endpoint(side), ThreadPoolExecutor() as pool:
            shares = pool.map(percent_of_a_core, [_worker(side, relay, option) for option in starts])
            for (option, seconds), share in zip(starts.items(), shares, strict=True):
                print(f"{option}: first mail after {statistics.median(seconds):.2f} s, idle at {share:.2f}% of a core")


def _worker(side: Outboxd, relay: Relay, option: str) -> Child:
    side.deployment.send_through("relay", relay.port)
    return side.deployment.start("worker", option)


def _send(side: Outboxd, relay: Relay, mails: int, option: str) -> float:
    with _worker(side, relay, option) as worker:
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
        database.run(webhook_endpoints.add, 1, f"http://{HOST}:{port}/", ["sent"])
    with ThreadPoolExecutor() as pool:
        pool.submit(uvloop.run, serve())
        try:
            yield arrivals
        finally:
            done.set()


def _bytes_each(side: Outboxd, mails: int) -> dict[str, int]:
    """With indexes, and without dead rows."""
    _sql(side, f"VACUUM FULL {', '.join(TABLES)}")
    sizes = _sql(side, "SELECT " + ", ".join(f"pg_total_relation_size('{table}')" for table in TABLES))
    each = {table: round(size / mails) for table, size in zip(TABLES, sizes, strict=True)}
    return each | {"all": sum(each.values())}


def _sql(side: Outboxd, statement: str) -> tuple[Any, ...]:
    with psycopg.connect(side.database_url, options="-c search_path=outboxd", autocommit=True) as connection:
        cursor = connection.execute(statement)
        return next(cursor) if cursor.description else ()


MEASUREMENTS = {measure.__name__: measure for measure in (steady, retention, webhooks, mail, idle)}

if __name__ == "__main__":
    if not set(sys.argv[1:]) <= MEASUREMENTS.keys():
        sys.exit(f"Choose from: {', '.join(MEASUREMENTS)}.")
    tempfile.tempdir = os.environ.get("TMPDIR", "/var/tmp")
    with Postgres(settings=POSTGRES_SETTINGS) as postgres, Valkey() as valkey:
        for name in sys.argv[1:] or MEASUREMENTS:
            print(f"{name}: {MEASUREMENTS[name].__doc__}")
            MEASUREMENTS[name](Lab(postgres.url, valkey.url, 1))
