"""python -m bench.oncall: how long on-call waits when a million messages are stored.

Commands are timed as whole processes. Each figure is the median of three; the replay is run once.
"""

import http.client
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Annotated
from urllib.parse import urlencode

import psycopg
import typer

from bench import load
from bench.lab import HERE, POSTGRES_SETTINGS, InvalidRun, Lab, Relay
from bench.sides import Outboxd
from outboxd.store import operators
from outboxd.store.database import Database
from outboxd_api.admin.access import COOKIE
from outboxd_cli.local.ports import HOST
from outboxd_cli.local.postgres import Postgres
from outboxd_cli.local.valkey import Valkey

TONIGHT = "554 5.7.1 Recipient address rejected: Access denied"
LIVE_RATE, LIVE_SECONDS = 50, 15

Figure = tuple[str, float, float | None]  # What, seconds, and the target.


def oncall(messages: Annotated[int, typer.Option(min=2000, help="A tenth of them is replayed.")] = 1_000_000) -> None:
    tempfile.tempdir = os.environ.get("TMPDIR", "/var/tmp")  # /tmp is often memory, where fsync costs nothing.
    with (
        Postgres(settings=POSTGRES_SETTINGS) as postgres,
        Valkey() as valkey,
        Outboxd.running(Lab(postgres.url, valkey.url, 1)) as side,
        Relay() as relay,
    ):
        # An installed package has its bytecode, whatever this shell's settings are.
        side.deployment.environment |= {
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": f"{side.deployment.folder}/pyc",
        }
        print(f"Storing {messages:,} messages", file=sys.stderr)
        fill(side.database_url, messages)
        side.start_worker(relay)
        for figures in (_commands(side), _pages(side), _replay(side, relay, messages // 10)):
            for what, seconds, target in figures:
                verdict = "" if target is None else f"{'met' if seconds < target else 'MISSED'} (under {target:g} s)"
                print(f"{what:<60}{seconds:>8.3f} s  {verdict}", flush=True)


def fill(database_url: str, messages: int) -> None:
    with psycopg.connect(database_url, autocommit=True) as connection:
        connection.execute("SELECT set_config('bench.messages', %s, false)", [str(messages)])
        connection.execute((HERE / "oncall.sql").read_bytes())
        connection.execute("VACUUM ANALYZE")
        connection.execute("CHECKPOINT")


def _commands(side: Outboxd) -> Iterator[Figure]:
    # An old message: a search from the newest finds it last.
    [old] = json.loads(_run(side, "list", "--recipient", "user100@example.org", "--json"))
    calls = {"status": ["status"], "list": ["list"], "audit": ["audit"]}
    for name, value in _searches():
        calls[f"list --{name} {value}"] = ["list", f"--{name}", value]
    references = {
        "message ID": old["id"],
        "notification ID": old["notification_id"],
        "Message-ID": f"<{old['notification_id']}@example.com>",
        "provider's ID": "Q100",
        "idempotency key": old["idempotency_key"],
    }
    calls |= {f"explain, by {kind}": ["explain", reference] for kind, reference in references.items()}
    for what, arguments in calls.items():
        yield what, _median_seconds(partial(_run, side, *arguments)), 1


def _searches() -> list[tuple[str, str]]:
    return [
        *(("state", state) for state in ("sent", "failed", "held", "queued", "sending", "held,sending")),
        ("account", "account-19"),
        ("recipient", "user100@example.org"),
        ("provider", "relay"),
        ("cause", "mailbox full"),
        ("cause", "no such cause"),
        ("metadata", "order=100"),
        ("since", "2h"),
        ("until", "6d"),
    ]


def _pages(side: Outboxd) -> Iterator[Figure]:
    with Database(side.database_url) as database:
        key = database.run(operators.create, "bench", operators.Role.OPERATOR, "bench").key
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
        "/messages/Q100",
        "/failures",
        "/runs",
        "/providers",
        "/workers",
        "/audit",
    ]
    pages += [f"/messages?{urlencode({name: value})}" for name, value in _searches()]
    for path in pages:
        yield f"console {path}", _median_seconds(partial(get, path)), 1
    largest = urlencode({"action": "replay", "state": "failed", "exact_cause": TONIGHT})
    yield "console /preview, of the largest group", _median_seconds(partial(get, f"/preview?{largest}")), 1


def _replay(side: Outboxd, relay: Relay, count: int) -> Iterator[Figure]:
    with ThreadPoolExecutor() as background:
        posting = background.submit(load.post_steadily, side.api, LIVE_RATE * LIVE_SECONDS, LIVE_RATE)
        began = time.perf_counter()
        answer = _run(
            side, "replay", "--state", "failed", "--exact-cause", TONIGHT, "--reason", "bench", "--yes", "--json"
        )
        seconds = time.perf_counter() - began
        posting.result()
    if (replayed := sum(json.loads(answer)["run"]["changed"].values())) != count:
        raise InvalidRun(f"{replayed:,} of {count:,} were replayed.")
    yield f"replay of {count:,}, beside {LIVE_RATE} new mails a second", seconds, 10
    mails = count + LIVE_RATE * LIVE_SECONDS
    relay.wait_for(mails, side.deployment.check)
    tally = relay.verified_tally(mails)
    for percentile in ("p50", "p99"):
        yield f"new mail meanwhile, from POST to the relay, {percentile}", tally[f"{percentile}_ms"] / 1000, None


def _run(side: Outboxd, *arguments: str) -> str:
    command = [sys.executable, "-m", "outboxd_cli", *arguments]
    done = subprocess.run(
        command, env=side.deployment.environment, capture_output=True, text=True, stdin=subprocess.DEVNULL
    )
    # The exit code of status is its verdict.
    if done.returncode and (arguments != ("status",) or "Backlog" not in done.stdout):
        raise InvalidRun(f"outboxd {' '.join(arguments)} failed: {done.stderr}")
    return done.stdout


def _median_seconds(action: Callable[[], object]) -> float:
    def once() -> float:
        began = time.perf_counter()
        action()
        return time.perf_counter() - began

    return statistics.median(once() for _ in range(3))


if __name__ == "__main__":
    typer.run(oncall)
