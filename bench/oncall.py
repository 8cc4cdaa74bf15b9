"""How long on-call waits when a million messages are stored.

Commands are timed as whole processes. Each figure is the median of three; the replay is run once.
"""

import http.client
import itertools
import json
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from urllib.parse import urlencode

import psycopg

from bench import load
from bench.lab import HERE, InvalidRun, Lab, Relay
from bench.measurements import median_seconds
from bench.report import Row
from bench.sides import Outboxd
from outboxd.services import operators
from outboxd.store.db import Database
from outboxd.store.identity.operators import Role
from outboxd_api.admin.access import COOKIE
from outboxd_cli.local.ports import HOST

TONIGHT = "554 5.7.1 Recipient address rejected: Access denied"
LOST = "The connection closed before the reply"
LIVE_RATE, LIVE_SECONDS = 50, 15
PREVIEWS = {
    "the largest group": {"state": "failed", "exact_cause": TONIGHT},
    "dedupe-covered mail": {"state": "retrying", "exact_cause": LOST},
}


def oncall(lab: Lab) -> Iterator[Row]:
    messages = max(2000, lab.mails(1_000_000))
    with Outboxd.running(lab) as side, Relay() as relay:
        fill(side.database_url, messages)
        side.start_worker(relay)
        yield from _commands(side)
        yield from _pages(side)
        yield from _people(side)
        yield from _replay(side, relay, messages // 10)


def fill(database_url: str, messages: int) -> None:
    with psycopg.connect(database_url, autocommit=True) as connection:
        connection.execute("SELECT set_config('bench.messages', %s, false)", [str(messages)])
        connection.execute((HERE / "oncall.sql").read_bytes())
        connection.execute("VACUUM ANALYZE")
        connection.execute("CHECKPOINT")


def _commands(side: Outboxd) -> Iterator[Row]:
    # An old message: a search from the newest finds it last.
    [old] = json.loads(side.run("list", "--recipient", "user200@example.org", "--json"))
    calls = {"status": ["status"], "list": ["list"], "audit": ["audit"], "runs": ["runs"]}
    calls["audit --action erase"] = ["audit", "--action", "erase"]
    calls["stats, of 30 days"] = ["stats", "--since", "30d", "--by", "day,account,provider"]
    for name, value in _searches():
        option = f"--{name.replace('_', '-')}"
        calls[f"list {option} {value}"] = ["list", option, value]
    references = {
        "message ID": old["id"],
        "notification ID": old["notification_id"],
        "Message-ID": f"<{old['notification_id']}@example.com>",
        "provider's ID": "Q200",
        "idempotency key": old["idempotency_key"],
        "request ID": json.loads(side.run("audit", old["id"], "--json"))[-1]["detail"]["request_id"],
    }
    calls |= {f"explain, by {kind}": ["explain", reference] for kind, reference in references.items()}
    for what, filters in PREVIEWS.items():
        options = [word for name, value in filters.items() for word in (f"--{name.replace('_', '-')}", value)]
        calls[f"replay --dry-run, of {what}"] = ["replay", "--dry-run", *options]
    for what, arguments in calls.items():
        yield Row(what, " s", median_seconds(partial(side.run, *arguments)), at_most=1)


def _searches() -> list[tuple[str, str]]:
    return [
        *(("state", state) for state in ("sent", "failed", "held", "queued", "sending", "held,sending")),
        ("account", "account-19"),
        ("recipient", "user200@example.org"),
        ("recipient", "@example.org"),
        ("recipient", "@example.net"),
        *(("recipient_state", state) for state in ("bounced", "complained", "failed", "pending")),
        ("stage", "due"),
        ("sent_since", "1m"),
        ("provider", "relay"),
        ("waits_for", "deduping"),
        ("cause", "mailbox full"),
        ("cause", "no such cause"),
        ("metadata", "order=200"),
        ("since", "2h"),
        ("until", "6d"),
    ]


def _pages(side: Outboxd) -> Iterator[Row]:
    with Database(side.database_url) as database:
        key = database.run(operators.create, "bench", "bench", Role.OPERATOR).key
        session = database.run(operators.sign_in, key)
    port = side.deployment.serve("admin")

    def get(path: str) -> None:
        with closing(http.client.HTTPConnection(HOST, port, timeout=60)) as console:
            console.request("GET", path, headers={"Cookie": f"{COOKIE}={session}"})
            response = console.getresponse()
            if not response.read() or response.status != 200:
                raise InvalidRun(f"{path} answered {response.status}.")

    pages = [
        "/",
        "/?period=7d",
        "/messages",
        "/messages/Q200",
        "/failures",
        "/stats?since=30d",
        "/runs",
        "/providers",
        "/workers",
        "/audit",
        "/audit?action=erase",
    ]
    pages += [f"/messages?{urlencode({name: value})}" for name, value in _searches()]
    for path in pages:
        yield Row(f"console {path}", " s", median_seconds(partial(get, path)), at_most=1)
    for what, filters in PREVIEWS.items():
        path = f"/preview?{urlencode({'action': 'replay', 'key': 'bench'} | filters)}"
        yield Row(f"console /preview, of {what}", " s", median_seconds(partial(get, path)), at_most=1)


def _people(side: Outboxd) -> Iterator[Row]:
    """Each run is for another person. They are old recipients of sent mail, so the replay does not miss them."""
    addresses = (f"user{n}@example.org" for n in itertools.count(300))

    def run(*arguments: str) -> None:
        if not json.loads(side.run(*arguments, "--recipient", next(addresses), "--json"))["messages"]:
            raise InvalidRun(f"{arguments[0]} found no message.")

    yield Row("export --recipient", " s", median_seconds(partial(run, "export")), at_most=5)
    yield Row("erase --dry-run", " s", median_seconds(partial(run, "erase", "--dry-run")), at_most=5)
    yield Row("erase", " s", median_seconds(partial(run, "erase", "--reason", "bench", "--yes")), at_most=5)


def _replay(side: Outboxd, relay: Relay, count: int) -> Iterator[Row]:
    with ThreadPoolExecutor() as background:
        posting = background.submit(load.post_steadily, side.api, LIVE_RATE * LIVE_SECONDS, LIVE_RATE)
        began = time.perf_counter()
        answer = side.run(
            "replay", "--state", "failed", "--exact-cause", TONIGHT, "--reason", "bench", "--yes", "--json"
        )
        seconds = time.perf_counter() - began
        posting.result()
    if (replayed := sum(json.loads(answer)["run"]["changed"].values())) != count:
        raise InvalidRun(f"{replayed:,} of {count:,} were replayed.")
    yield Row(f"replay of {count:,}, beside {LIVE_RATE} new mails a second", " s", seconds, at_most=10)
    mails = count + LIVE_RATE * LIVE_SECONDS
    relay.wait_for(mails, side.deployment.check)
    tally = relay.verified_tally(mails)
    for percentile in ("p50", "p99"):
        yield Row(f"new mail meanwhile, from POST to the relay, {percentile}", " ms", tally[f"{percentile}_ms"])
