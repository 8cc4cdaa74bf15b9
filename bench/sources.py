"""Scenarios for a table in the application's database, which is a second database on the same server."""

import contextlib
import json
import random
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psycopg

from bench import load
from bench import measurements as measure
from bench.lab import STALL_SECONDS, InvalidRun, Lab, Relay
from bench.report import Row
from bench.sides import Outboxd
from outboxd.config.sources import DEFAULT_TABLE
from outboxd.store.sources import ddl

Shop = psycopg.Connection[tuple[Any, ...]]

_INSERT = f"INSERT INTO {DEFAULT_TABLE} (message) VALUES (%s)"
_INSERT_MANY = f"""
    INSERT INTO {DEFAULT_TABLE} (message)
    SELECT json_build_object('to', 'user' || n || '@example.org', 'subject', 'Ticket ' || n, 'text', CAST(%s AS text))
    FROM generate_series(1, %s) n
"""
_BACKENDS = "SELECT pid FROM pg_stat_activity WHERE application_name = 'outboxd' AND datname = current_database()"


def source_latency(lab: Lab) -> Iterator[Row]:
    """Rows are committed at random moments, so that they do not fall into step with the poll."""
    mails, chance = measure.STEADY_RATE * lab.seconds(15), random.Random(1)
    with _with_source(lab) as (side, shop), Relay() as relay:
        with measure.warm_worker(side, relay) as worker:
            for number in range(mails):
                time.sleep(chance.expovariate(measure.STEADY_RATE))
                message = {"to": f"user{number}@example.org", "subject": f"t={time.time():.6f}", "text": load.TEXT}
                shop.execute(_INSERT, [json.dumps(message)])
            relay.wait_for(mails, worker.check)
        tally = relay.verified_tally(mails)
    yield Row("INSERT to relay at 50/s, median", " ms", tally["p50_ms"])
    yield Row("INSERT to relay at 50/s, p99", " ms", tally["p99_ms"], at_most=250)


def source_backlog(lab: Lab) -> Iterator[Row]:
    mails = lab.mails(60_000)
    warm_up = mails // 10
    with _with_source(lab) as (side, shop), Relay() as relay:
        _seconds_to_move(shop, warm_up)
        rate = mails / _seconds_to_move(shop, mails)
        measure.drain(side, relay, warm_up + mails)
    yield Row("Accept, a table's backlog", "/s", rate, measure.batch_accept_rate(lab, mails), "batch", at_least=0.8)


def source_idle(lab: Lab) -> Iterator[Row]:
    """A source's cost is the difference between two idle installations, one with it and one without."""
    seconds = lab.seconds(60)
    with _with_source(lab) as (side, shop), Outboxd.running(lab) as plain:
        _seconds_to_move(shop, 100)
        plain.fill(100)
        time.sleep(2)
        groups = [_processes(side, side.database_url, shop.info.dsn), _processes(plain, plain.database_url)]
        before = [_cpu_seconds(pids) for pids in groups]
        time.sleep(seconds)
        side.deployment.check()
        total, base = (100 * (_cpu_seconds(pids) - start) / seconds for pids, start in zip(groups, before, strict=True))
    yield Row("Idle API and its Postgres backends, share of a core", "%", base)
    yield Row("What an idle source adds", "%", total - base, at_most=1)


@contextlib.contextmanager
def _with_source(lab: Lab) -> Iterator[tuple[Outboxd, Shop]]:
    with lab.fresh_database() as url, psycopg.connect(url, autocommit=True) as shop:
        shop.execute(ddl.create_table(DEFAULT_TABLE))

        class WithSource(Outboxd):
            def _start_api(self) -> load.Api:
                sources = {"shop": {"database_url": url, "account": "account-0"}}
                self.deployment.environment["OUTBOXD_SOURCES"] = json.dumps(sources)
                return super()._start_api()

        with WithSource.running(lab) as side:
            yield side, shop


def _seconds_to_move(shop: Shop, mails: int) -> float:
    """Commits the rows at once, and returns the time from then until the table is empty."""
    shop.execute(_INSERT_MANY, [load.TEXT, mails])
    start = time.perf_counter()
    last_due = f"SELECT max(coalesce(retry_at, created_at)) FROM {DEFAULT_TABLE} WHERE problem IS NULL"
    while shop.execute(last_due).fetchone() != (None,):
        if time.perf_counter() - start > STALL_SECONDS + mails / 1000:
            raise InvalidRun("The table is not emptying.")
        time.sleep(0.02)
    return time.perf_counter() - start


def _processes(side: Outboxd, *database_urls: str) -> list[int]:
    """Returns the process IDs of the API and of its connections to these databases."""
    pids = [child.process.pid for child in side.deployment.children]
    for url in database_urls:
        with psycopg.connect(url) as connection:
            pids += [pid for (pid,) in connection.execute(_BACKENDS)]
    return pids


def _cpu_seconds(pids: list[int]) -> float:
    """Reads the scheduler's own count, because clock ticks are too coarse for a process that runs this little."""
    threads = [path for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/schedstat")]
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9
