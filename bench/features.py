"""Measures the features for tenants at a usual size and at ten times that. Cost must grow at most linearly."""

import dataclasses
import json
from collections.abc import Callable, Iterator
from functools import partial

import httpx

from bench import load
from bench import measurements as measure
from bench.lab import InvalidRun, Lab, Relay
from bench.report import Row
from bench.sides import Outboxd
from outboxd_cli.local.ports import HOST

TRACEPARENT = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
PERSON = "ada@example.net"

Seconds = dict[str, float]


def features(lab: Lab) -> Iterator[Row]:
    jobs: list[tuple[Callable[[Lab, int], Seconds], int, str]] = [
        (_digests, 3_000, "mails"),
        (_unsubscribes, 200, "people"),
        (_staging, 3_000, "mails"),
        (_tenants, 50, "accounts"),
        (_person, 200, "mails of theirs"),
    ]
    for job, size, unit in jobs:
        size = lab.mails(size)
        usual, tenfold = job(lab, size), job(lab, 10 * size)
        for name, seconds in usual.items():
            yield Row(f"{name}: {size:,} to {10 * size:,} {unit}", " s", tenfold[name], seconds, "usual", at_most=10)


def _digests(lab: Lab, mails: int) -> Seconds:
    with Outboxd.running(lab) as side, Relay() as relay:
        accepting = _timed(partial(load.post_in_batches, _digests_api(side), mails))
        sending = mails / measure.drain(side, relay, mails)
    return {"Accept with a stream, link and trace": accepting, "Send them": sending}


def _unsubscribes(lab: Lab, people: int) -> Seconds:
    with Outboxd.running(lab) as side:
        api = _digests_api(side)
        load.post_in_batches(api, people)
        [paths] = side.sql("""SELECT array_agg(substring(document FROM '/unsubscribe/[^"]+')) FROM contents""")
        with httpx.Client(base_url=api.url, trust_env=False) as client:
            seconds = _timed(lambda: [client.post(path).raise_for_status() for path in paths])
        if side.sql("SELECT count(*) FROM suppressions") != (people,):
            raise InvalidRun("Not everyone was unsubscribed.")
    return {"Unsubscribe, one after another": seconds}


def _staging(lab: Lab, mails: int) -> Seconds:
    with Outboxd.running(lab) as side, Relay() as relay:
        side.fill(mails)
        side.deployment.environment["OUTBOXD_ALLOW_RECIPIENTS"] = "@testers.example"
        with side.start_worker(relay):
            side.sql_until("SELECT NOT EXISTS (SELECT FROM outbox)")
        relay.verified_tally(0)
        [span] = side.sql("SELECT max(changed_at) - min(changed_at) FROM outcomes")
    return {"Stop with allow_recipients": span.total_seconds()}


def _tenants(lab: Lab, count: int) -> Seconds:
    with Outboxd.running(lab) as side, Relay() as relay, _admin(side) as admin:
        keys = []

        def provision() -> None:
            for path in (f"/v1/accounts/tenant-{number}" for number in range(count)):
                admin.put(path, json={"sender": "desk@example.com"}).raise_for_status()
                admin.put(f"{path}/streams/digests", json={"route": ["relay"]}).raise_for_status()
                keys.append(admin.put(f"{path}/keys/web").raise_for_status().json()["key"])

        seconds = {"PUT an account, a stream and a key": _timed(provision)}
        seconds["GET /v1/accounts"] = measure.median_seconds(lambda: admin.get("/v1/accounts").raise_for_status())
        seconds["`streams list`"] = _timed(partial(side.run, "streams", "list"))
        load.post_in_batches(load.Api(side.api.url, keys, {"text": load.TEXT, "stream": "digests"}), 20 * count)
        seconds["Send 20 mails of each, by its route"] = 20 * count / measure.drain(side, relay, 20 * count)
    return seconds


def _person(lab: Lab, mails: int) -> Seconds:
    """Each of two accounts has this much mail to one person, among ten times as much."""
    with Outboxd.running(lab, accounts=2) as side, Relay() as relay, _admin(side) as admin:
        side.fill(18 * mails)
        load.post_in_batches(dataclasses.replace(side.api, fields={"text": load.TEXT, "to": PERSON}), 2 * mails)
        measure.drain(side, relay, 20 * mails)
        in_first = ["--recipient", PERSON, "--account", "account-0"]

        def post(action: str, **more: str) -> None:
            admin.post(f"/v1/accounts/account-1/{action}", json={"recipient": PERSON} | more).raise_for_status()

        seconds = {
            "`export`": _timed(partial(side.run, "export", *in_first, "--json")),
            "`erase`": _timed(partial(side.run, "erase", *in_first, "--reason", "bench", "--yes")),
            "Export in the admin API": _timed(partial(post, "export")),
            "Erase in the admin API": _timed(partial(post, "erase", reason="bench")),
        }
        if side.sql(f"SELECT count(*) FROM messages WHERE '{PERSON}' = ANY(addresses)") != (0,):
            raise InvalidRun("The person was not erased.")
        seconds["`accounts delete`"] = _timed(partial(side.run, "accounts", "delete", "account-0", "--yes"))
    return seconds


def _digests_api(side: Outboxd) -> load.Api:
    side.run("streams", "create", "account-0", "digests", "--unsubscribe", "--daily-quota", "1000000000")
    side.deployment.environment["OUTBOXD_PUBLIC_URL"] = "https://mail.example.com"
    fields = {"text": load.TEXT, "stream": "digests", "traceparent": TRACEPARENT}
    return load.Api(f"http://{HOST}:{side.deployment.serve('api')}", side.api.keys, fields)


def _admin(side: Outboxd) -> httpx.Client:
    key = json.loads(side.run("operators", "create", "bench", "--role", "admin", "--json"))["key"]
    url = f"http://{HOST}:{side.deployment.serve('admin')}"
    return httpx.Client(base_url=url, headers={"Authorization": f"Bearer {key}"}, timeout=120, trust_env=False)


def _timed(work: Callable[[], object]) -> float:
    return measure.median_seconds(work, times=1)
