"""The bounds on time and memory that the docs state. A test cannot judge these on a busy machine."""

import json
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from urllib.parse import urlsplit

from bench import load, wide
from bench import measurements as measure
from bench.lab import Lab, Relay
from bench.report import Row
from bench.sides import Outboxd
from outboxd_cli.local.deployment import call_api
from tests.support.proxy import Proxy


def memory(lab: Lab) -> Iterator[Row]:
    mails, body = lab.mails(40), json.dumps(wide.attachment(25_000)).encode()
    with Outboxd.running(lab) as side, Relay() as relay:
        load.post_bodies(side.api, body, [uuid.uuid4().hex for _ in range(mails)])
        with side.start_worker(relay) as worker:
            relay.wait_for(mails, worker.check)
            yield Row("Worker's peak memory, with 25 MB mails", " MB", measure.peak_megabytes(worker), at_most=500)
        relay.verified_tally(mails)


def turns(lab: Lab) -> Iterator[Row]:
    """The slowest of 20 mails, each posted behind 100,000 that leave at about 500 a second."""
    with Outboxd.running(lab, accounts=2) as side, Relay(round_trip_ms=20) as relay:
        busy, other = side.api.keys
        load.post_in_batches(load.Api(side.api.url, [busy]), lab.mails(100_000))
        side.start_worker(relay).wait_until(lambda: relay.tally()["count"])
        for name, key, priority in (("Another account's mail", other, "normal"), ("A high mail", busy, "high")):
            relay.forget()
            for _ in range(20):
                message = {"subject": f"t={time.time():.6f}", "text": "Hello", "priority": priority}
                call_api(side.api.port, key, "/v1/messages", message, uuid.uuid4().hex)
                time.sleep(0.25)
            side.sql_until("SELECT count(*) = 0 FROM outbox WHERE account_id = 2 OR priority = 0")
            yield Row(f"{name} behind 100,000, slowest", " ms", relay.tally()["p99_ms"], at_most=1000)


def rate_limit(lab: Lab) -> Iterator[Row]:
    """Three workers and no Redis."""
    for limit in (14, 500):
        with Outboxd.running(lab) as side, Relay() as relay:
            side.fill(mails := limit * lab.seconds(20))
            side.deployment.environment["OUTBOXD_PROVIDERS__RELAY__RATE_PER_SECOND"] = str(limit)
            del side.deployment.environment["OUTBOXD_REDIS_URL"]
            rate = measure.drain(side, relay, mails, workers=3)
        rate *= (mails - 1) / mails  # The time from the first mail to the last has one gap fewer.
        yield Row(f"Three workers limited to {limit}/s", "/s", rate, limit, "limit", at_least=0.95, at_most=1.05)


def revoke(lab: Lab) -> Iterator[Row]:
    with Outboxd.running(lab) as side, ThreadPoolExecutor() as background:
        [key] = json.loads(side.run("keys", "list", "--json"))
        background.submit(load.flood, side.api, 4)
        time.sleep(1)
        seconds = measure.median_seconds(lambda: side.run("keys", "revoke", key["id"]), 1)
    yield Row("`keys revoke` under full load, whole command", " s", seconds, at_most=1)


def outage(lab: Lab) -> Iterator[Row]:
    port = urlsplit(lab.postgres_url).port
    with Outboxd.running(lab) as side, Relay(round_trip_ms=20) as relay, Proxy(port) as link:
        side.fill(mails := lab.mails(6000))
        side.deployment.environment["OUTBOXD_DATABASE_URL"] = link.route(side.database_url)
        with side.start_worker(relay) as worker, side.start_worker(relay):
            worker.wait_until(lambda: relay.tally()["count"] > mails / 3)
            link.cut()
            time.sleep(lab.seconds(60))
            link.restore()
            side.sql_until("SELECT count(*) = 0 FROM outbox")
        yield Row("Duplicates from a 60 s database outage", "", relay.tally()["count"] - mails)
        relay.verified_tally(mails)


def start_up(lab: Lab) -> Iterator[Row]:
    with Outboxd.running(lab) as side:
        for arguments in (["--help"], ["accounts", "list"], ["list"]):
            seconds = measure.median_seconds(partial(side.run, *arguments), 5)
            yield Row(f"`outboxd {' '.join(arguments)}`", " s", seconds)
