"""What a crash or a sick provider costs, with default settings."""

import json
import signal
import time
import uuid
from collections.abc import Iterator
from typing import Any

import psycopg

from bench import measurements as measure
from bench.lab import InvalidRun, Lab, Relay
from bench.report import Row
from bench.sides import Outboxd
from outboxd_cli.local.deployment import call_api
from tests.support import sick
from tests.support.relay import Relay as ScriptedRelay

# For each relay: its round trip, the backlog, and the most mail that one crash may leave in doubt.
RELAYS = {"relay 20 ms away": (20, 3000, 30), "full speed": (0, 30_000, 250)}
TRICKLE_GAP_SECONDS = 3
UNUSED_PROVIDERS = 200


def crash(lab: Lab) -> Iterator[Row]:
    """Kills one of two busy workers."""
    for name, (round_trip_ms, backlog, most) in RELAYS.items():
        with Outboxd.running(lab) as side, Relay(round_trip_ms) as relay:
            side.fill(mails := lab.mails(backlog))
            victim, _ = side.start_worker(relay), side.start_worker(relay)
            victim.wait_until(lambda: relay.tally()["count"] > mails / 3)
            victim.kill()
            killed_at = time.time()
            side.sql_until("SELECT count(*) = 0 FROM outbox")
            in_doubt, last = side.sql(
                "SELECT count(*), extract(epoch FROM max(finished_at)) FROM attempts WHERE lapsed"
            )
        yield Row(f"In doubt after kill -9, {name}", "", in_doubt, at_most=most)
        yield Row(
            f"From kill -9 until its mail is taken over, {name}", " s", float(last or killed_at) - killed_at, at_most=5
        )


def locked_table(lab: Lab) -> Iterator[Row]:
    """Stops a worker while a lock keeps it from writing results."""
    for name, (round_trip_ms, backlog, most) in RELAYS.items():
        with Outboxd.running(lab) as side, Relay(round_trip_ms) as relay:
            side.fill(mails := lab.mails(backlog))
            side.deployment.environment["OUTBOXD_DRAIN_SECONDS"] = "2"
            worker = side.start_worker(relay)
            worker.wait_until(lambda: relay.tally()["count"] > mails / 3)
            with psycopg.connect(side.database_url) as locker:
                locker.execute("LOCK outboxd.attempts")
                time.sleep(3)
                worker.process.send_signal(signal.SIGTERM)
                if worker.process.wait() == 0:
                    raise InvalidRun("A worker that left results unwritten exited with 0.")
            side.start_worker(relay)
            side.sql_until("SELECT count(*) = 0 FROM outbox")
            duplicates = relay.tally()["count"] - mails
        yield Row(f"Duplicates after a stop with a table locked, {name}", "", duplicates, at_most=most)


def failover(lab: Lab) -> Iterator[Row]:
    """The longest that a mail takes to reach the healthy backup, in a burst of 200 and at a trickle of three."""
    for how in sick.ALL:
        for shape, mails, gap in (("burst", lab.mails(200), 0), ("trickle", 3, TRICKLE_GAP_SECONDS)):
            if gap and how not in sick.BEFORE_ANY_COPY:
                continue
            yield Row(f"Failover, {how}, {shape}", " s", _slowest_failover(lab, how, mails, gap), at_most=15)


def retries(lab: Lab) -> Iterator[Row]:
    """The slowest of 20 new mails, beside their account's 200,000 retries that are all due and deferred again."""
    relay: Any
    with Outboxd.running(lab) as side, ScriptedRelay() as relay:
        relay.script = lambda step: step.stage == "rcpt" and step.recipient.startswith("user") and "450 Later"
        side.fill(mails := lab.mails(200_000))
        side.sql("UPDATE outbox SET status = 'waiting', deferrals = 1, failed_at = now(), failing_since = now()")
        side.deployment.send_through("relay", relay.port)
        side.deployment.start("worker")
        side.sql_until("SELECT count(*) > 0 FROM attempts")
        posted_at = _post(side, 20, 0.5)
        side.sql_until("SELECT count(*) = 20 FROM outcomes WHERE state = 'sent'")
        slowest = max(copy.arrived_at - posted_at[copy.notification_id] for copy in relay.copies)
    yield Row(f"New mail beside {mails:,} retries, slowest", " ms", 1000 * slowest, at_most=1000)


def unused_providers(lab: Lab) -> Iterator[Row]:
    mails = lab.mails(60_000)
    plain_rate, plain_idle = measure.drain_rate(lab, Outboxd, mails), measure.idle_percent_of_a_core(lab)
    unused = {"host": "127.0.0.1", "port": 9, "tls": "none", "dedicated": True}
    with Outboxd.running(lab) as side, Relay() as relay:
        providers = {f"tenant{number}": unused for number in range(UNUSED_PROVIDERS)}
        side.deployment.environment["OUTBOXD_PROVIDERS"] = json.dumps(providers)
        side.fill(mails)
        rate = measure.drain(side, relay, mails)
        relay.forget()
        idle = measure.percent_of_a_core_at_rest(side, relay)
    yield Row(f"Drain beside {UNUSED_PROVIDERS} unused providers", "/s", rate, plain_rate, "plain drain", at_least=0.9)
    yield Row(f"Idle share of a core, {UNUSED_PROVIDERS} unused providers", "%", idle, plain_idle, "one provider")


def _slowest_failover(lab: Lab, how: str, mails: int, gap: float) -> float:
    main: Any
    backup: Any
    with Outboxd.running(lab) as side, ScriptedRelay() as main, ScriptedRelay() as backup:
        sick.sicken(main, how)
        providers = {"main": main.settings(), "backup": backup.settings(order=2)}
        side.deployment.environment["OUTBOXD_PROVIDERS"] = json.dumps(providers)
        worker = side.deployment.start("worker")
        side.sql_until("SELECT count(*) > 0 FROM workers")
        posted_at = _post(side, mails, gap)
        on_the_wire = 10 if how == "hangs after the dot" else 0
        side.sql_until(f"SELECT count(*) >= {mails - on_the_wire} FROM outcomes WHERE state = 'sent'")
        worker.kill()
        return float(max(copy.arrived_at - posted_at[copy.notification_id] for copy in backup.copies))


def _post(side: Outboxd, mails: int, gap: float) -> dict[str, float]:
    """Returns when each was posted, by its notification ID."""
    posted_at = {}
    for number in range(mails):
        message, now = {"to": f"new{number}@example.org", "text": "Your code is 123456."}, time.time()
        _, receipt = call_api(side.api.port, side.api.keys[0], "/v1/messages", message, uuid.uuid4().hex)
        posted_at[receipt["notification_id"]] = now
        time.sleep(gap)
    return posted_at
