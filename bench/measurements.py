"""Each function takes one measurement, and checks that every message arrived once.

Cached functions run once per round, however many scenarios use their result.
"""

import contextlib
import functools
import os
import re
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psycopg

from bench import load
from bench.lab import InvalidRun, Lab, Relay
from bench.sides import Outboxd, Side
from outboxd_cli.local.child import Child

STEADY_RATE = 50


@functools.cache
def drain_rate(
    lab: Lab,
    kind: type[Side],
    mails: int,
    *,
    round_trip_ms: int = 0,
    pipelining: bool = True,
    workers: int = 1,
    accounts: int = 1,
) -> float:
    with kind.running(lab, accounts) as side, Relay(round_trip_ms, pipelining) as relay:
        side.fill(mails)
        return drain(side, relay, mails, workers)


def drain_rate_under_old_snapshot(lab: Lab, mails: int) -> float:
    with Outboxd.running(lab) as side, Relay() as relay, psycopg.connect(side.database_url) as reader:
        reader.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        reader.execute("SELECT 1")
        side.fill(mails)
        return drain(side, relay, mails)


def drain_rates_at_size(lab: Lab, backlog: int, mails_afterwards: int) -> tuple[float, float, float]:
    """Returns a large backlog's drain rate, the worker's peak MB, and the drain rate after that backlog is sent."""
    with Outboxd.running(lab) as side, Relay() as relay:
        side.fill(backlog)
        with side.start_worker(relay) as worker:
            relay.wait_for(backlog, worker.check)
            peak = peak_megabytes(worker)
        backlog_rate = relay.verified_tally(backlog)["per_second"]
        relay.forget()
        side.fill(mails_afterwards)
        return backlog_rate, peak, drain(side, relay, mails_afterwards)


@functools.cache
def accept_rate(lab: Lab, kind: type[Side]) -> float:
    with kind.running(lab) as side, Relay() as relay:
        warm_up, _ = load.flood(side.api, 1)
        successes, seconds = load.flood(side.api, lab.seconds(5))
        time.sleep(1)  # Posts that wrk left in flight may still commit. They are delivered, but not counted.
        stored = side.count_messages()
        if not 0 < warm_up + successes <= stored:
            raise InvalidRun(f"{warm_up + successes:,} posts succeeded, and {stored:,} were committed.")
        drain(side, relay, stored)
        return successes / seconds


def batch_accept_rate(lab: Lab, mails: int) -> float:
    warm_up = mails // 10
    with Outboxd.running(lab) as side, Relay() as relay:
        load.post_in_batches(side.api, warm_up)
        start = time.perf_counter()
        load.post_in_batches(side.api, mails)
        seconds = time.perf_counter() - start
        drain(side, relay, warm_up + mails)
        return mails / seconds


def latency_ms(lab: Lab, kind: type[Side]) -> tuple[float, float]:
    """Returns the median and the 99th percentile of the time from POST to the relay."""
    mails = STEADY_RATE * lab.seconds(15)
    with kind.running(lab) as side, Relay() as relay:
        with warm_worker(side, relay) as worker:
            load.post_steadily(side.api, mails, STEADY_RATE)
            relay.wait_for(mails, worker.check)
        tally = relay.verified_tally(mails)
        return tally["p50_ms"], tally["p99_ms"]


@functools.cache
def idle_percent_of_a_core(lab: Lab) -> float:
    with Outboxd.running(lab) as side, Relay() as relay:
        return percent_of_a_core_at_rest(side, relay)


def percent_of_a_core_at_rest(side: Side, relay: Relay) -> float:
    seconds = side.lab.seconds(60)
    with warm_worker(side, relay) as worker:
        before = cpu_seconds(worker)
        time.sleep(seconds)
        worker.check()
        return 100 * (cpu_seconds(worker) - before) / seconds


def drain(side: Side, relay: Relay, mails: int, workers: int = 1) -> float:
    with contextlib.ExitStack() as stack:
        started = [stack.enter_context(side.start_worker(relay)) for _ in range(workers)]

        def check_workers() -> None:
            for worker in started:
                worker.check()

        relay.wait_for(mails, check_workers)
    return relay.verified_tally(mails)["per_second"]


@contextlib.contextmanager
def warm_worker(side: Side, relay: Relay) -> Iterator[Child]:
    with side.start_worker(relay) as worker:
        load.post_steadily(side.api, 2 * STEADY_RATE, STEADY_RATE)
        relay.wait_for(2 * STEADY_RATE, worker.check)
        relay.verified_tally(2 * STEADY_RATE)
        relay.forget()
        yield worker


def peak_megabytes(child: Child) -> float:
    [kibibytes] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{child.process.pid}/status").read_text())
    return int(kibibytes) * 1024 / 1e6


def cpu_seconds(child: Child) -> float:
    user, system = Path(f"/proc/{child.process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def median_seconds(action: Callable[[], object], times: int = 3) -> float:
    def once() -> float:
        began = time.perf_counter()
        action()
        return time.perf_counter() - began

    return statistics.median(once() for _ in range(times))
