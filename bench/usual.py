"""Measures what users often have: HTML mail, a database on another machine, quotas, retries and streams."""

import dataclasses
import random
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from bench import load
from bench import measurements as measure
from bench.lab import InvalidRun, Lab
from bench.report import Row
from bench.sides import Baseline, Outboxd

LARGE_QUOTA = 1_000_000_000
REPLAYED_KEYS = 5_000


def html(lab: Lab) -> Iterator[Row]:
    chance = random.Random(2)
    row = '<tr><td style="padding:8px;font-family:Arial">Café order {:x}</td><td align="right">{:.2f} €</td></tr>\n'
    rows = "".join(row.format(chance.getrandbits(64), chance.uniform(1, 900)) for _ in range(420))
    yield from _against_baseline("50 kB of HTML", dataclasses.replace(lab, fields={"html": rows}), 10_000, 3_000)


def far_database(lab: Lab) -> Iterator[Row]:
    yield from _against_baseline("database 2 ms away", dataclasses.replace(lab, database_ms=2), 30_000, 6_000)


def quota(lab: Lab) -> Iterator[Row]:
    """Measures one account in turn with plain posts, with replays, and with a quota."""
    seconds = lab.seconds(4)
    with Outboxd.running(lab) as side:
        load.post_bodies(side.api, load.body_of(side.api, 0), [f"key-of-a-replay-{n}" for n in range(REPLAYED_KEYS)])
        replays = _rate(side.api, seconds, replayed_keys=REPLAYED_KEYS)
        if side.count_messages() != REPLAYED_KEYS:
            raise InvalidRun("A replay made a message.")
        plain = _rate(side.api, seconds)
        side.run("accounts", "update", "account-0", "--daily-quota", str(LARGE_QUOTA))
        _rate(side.api, 4)  # Until the API has read the account again.
        with_quota = _rate(side.api, seconds)
    yield Row("Accept, replays", "/s", replays, plain, "plain posts", at_least=0.8)
    yield Row("Accept, with a quota", "/s", with_quota, plain, "plain posts", at_least=0.8)


def far_quota(lab: Lab) -> Iterator[Row]:
    """Measures 28 connections of one account, beside 4 of another that has no quota, room in one, or none left."""
    rates = {}
    with Outboxd.running(dataclasses.replace(lab, database_ms=20), accounts=4) as side, ThreadPoolExecutor() as pool:
        side.run("accounts", "update", "account-2", "--daily-quota", str(LARGE_QUOTA))
        side.run("accounts", "update", "account-3", "--daily-quota", "1")
        _rate(side.api, 1)
        for name, key in zip(("no quota", "a quota", "a spent quota"), side.api.keys[1:], strict=True):
            beside = pool.submit(_rate, dataclasses.replace(side.api, keys=[key]), lab.seconds(4), 4)
            rates[name] = _rate(side.api, lab.seconds(4), 28), beside.result()
    everyone, senders = rates.pop("no quota")
    for name, (rate, _) in rates.items():
        yield Row(f"Database 20 ms away: posts beside {name}", "/s", rate, everyone, "no quota", at_least=0.8)
    yield Row("Database 20 ms away: posts with a quota", "/s", rates["a quota"][1], senders, "no quota", at_least=0.8)


def _against_baseline(name: str, lab: Lab, our_backlog: int, their_backlog: int) -> Iterator[Row]:
    yield Row(f"Accept, {name}", "/s", measure.accept_rate(lab, Outboxd), measure.accept_rate(lab, Baseline))
    ours = measure.drain_rate(lab, Outboxd, lab.mails(our_backlog))
    yield Row(f"Drain, {name}", "/s", ours, measure.drain_rate(lab, Baseline, lab.mails(their_backlog)))


def _rate(api: load.Api, seconds: int, connections: int = load.CONNECTIONS, replayed_keys: int = 0) -> float:
    successes, taken = load.flood(api, seconds, connections, replayed_keys)
    return successes / taken
