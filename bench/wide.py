"""Measures other inputs and interfaces at a usual size and at ten times that. Cost must grow at most linearly."""

import base64
import json
import random
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from bench import load
from bench import measurements as measure
from bench.lab import InvalidRun, Lab, Relay
from bench.report import Row
from bench.sides import Outboxd
from outboxd_cli.local.deployment import call_api
from tests.support.relay import Relay as ScriptedRelay
from tests.support.resend import Resend

Message = dict[str, Any]


def html(kilobytes: int) -> Message:
    """Returns a message of minified HTML: one line, so long that it must be encoded."""
    chance = random.Random(1)
    cells = (f'<td style="padding:8px">Café №{chance.getrandbits(64):020}</td>' for _ in range(kilobytes * 1000 // 58))
    return {"to": "ada@example.org", "html": "".join(cells)}


def non_latin(kilobytes: int) -> Message:
    line = "ご注文ありがとうございます。Ваш заказ отправлен. تم الشحن\n"
    return {
        "to": "山田 <yamada@例え.jp>",
        "subject": line.strip(),
        "text": line * (kilobytes * 1000 // len(line.encode())),
    }


def attachment(kilobytes: int) -> Message:
    content = base64.b64encode(random.Random(1).randbytes(kilobytes * 1000)).decode()
    return {"to": "ada@example.org", "text": "Attached.", "attachments": [{"filename": "a.pdf", "content": content}]}


def recipients(count: int) -> Message:
    return {"to": [f"User {number} <user{number}@example.org>" for number in range(count)], "text": load.TEXT}


def shapes(lab: Lab) -> Iterator[Row]:
    cases: list[tuple[str, Callable[[int], Message], int, int]] = [
        ("HTML, 100 kB to 1 MB", html, 100, 2000),
        ("non-Latin text, 2 to 20 kB", non_latin, 2, 10_000),
        ("attachment, 1 to 10 MB", attachment, 1000, 300),
        ("5 to 50 recipients", recipients, 5, 10_000),
    ]
    for name, make, size, mails in cases:
        usual = _ms_to_accept_and_send(lab, make(size), lab.mails(mails))
        tenfold = _ms_to_accept_and_send(lab, make(10 * size), lab.mails(mails // 5))
        for step, small, large in zip(("Accept", "Send"), usual, tenfold, strict=True):
            yield Row(f"{step}: {name}", " ms", large, small, "usual size", at_most=10)


def beside_large(lab: Lab) -> Iterator[Row]:
    """Measures the latency of 50 small mails a second, while a 10 MB attachment is posted twice a second."""
    body, done, small = json.dumps(attachment(10_000)).encode(), threading.Event(), 50 * lab.seconds(15)

    def post_large() -> int:
        posted = 0
        while not done.wait(0.5):
            load.post_bodies(side.api, body, [uuid.uuid4().hex])
            posted += 1
        return posted

    with Outboxd.running(lab) as side, Relay() as relay, measure.warm_worker(side, relay) as worker:
        with ThreadPoolExecutor() as background:
            large = background.submit(post_large)
            load.post_steadily(side.api, small, 50)
            done.set()
        relay.wait_for(small + large.result(), worker.check)
        tally = relay.verified_tally(small + large.result())
    for name in ("p50", "p99"):
        yield Row(f"POST to relay beside 10 MB mails, {name}", " ms", tally[f"{name}_ms"])


def providers(lab: Lab) -> Iterator[Row]:
    """Measures sending to the tests' fake providers, which run in this process and are slower than relay.py."""
    kinds: dict[str, Any] = {
        "SMTP, no TLS": ScriptedRelay,
        "STARTTLS": partial(ScriptedRelay, tls="starttls"),
        "Resend": Resend,
    }
    for name, kind in kinds.items():
        usual, tenfold = (_seconds_to_send(lab, kind(), lab.mails(mails)) for mails in (4000, 40_000))
        yield Row(f"{name}: 4,000 to 40,000 mails", " s", tenfold, usual, "usual size", at_most=10)


def reads(lab: Lab) -> Iterator[Row]:
    usual, tenfold = (_ms_to_read(lab, lab.mails(stored)) for stored in (20_000, 200_000))
    for name in usual:
        yield Row(f"{name}: 20,000 to 200,000 stored", " ms", tenfold[name], usual[name], "usual size", at_most=10)


def _ms_to_accept_and_send(lab: Lab, message: Message, mails: int) -> tuple[float, float]:
    body, keys = json.dumps(message, ensure_ascii=False).encode(), [uuid.uuid4().hex for _ in range(mails)]
    with Outboxd.running(lab) as side, Relay() as relay:
        began = time.perf_counter()
        load.post_bodies(side.api, body, keys)
        return 1000 * (time.perf_counter() - began) / mails, 1000 / measure.drain(side, relay, mails)


def _seconds_to_send(lab: Lab, provider: Any, mails: int) -> float:
    with Outboxd.running(lab) as side, provider:
        side.fill(mails)
        side.deployment.environment["OUTBOXD_PROVIDERS"] = json.dumps({"main": provider.settings()})
        with side.deployment.start("worker") as worker:
            worker.wait_until(lambda: len(provider.copies) >= mails, timeout=600)
    if list(provider.copies_by_id().values()) != [1] * mails:
        raise InvalidRun(f"Expected {mails:,} mails once each, and got {len(provider.copies):,}.")
    return float(provider.copies[-1].arrived_at - provider.copies[0].arrived_at)


def _ms_to_read(lab: Lab, stored: int) -> dict[str, float]:
    """Returns the time of each kind of read. Lookups target the oldest messages, which a search reaches last."""
    body = json.dumps({"to": "old@example.org", "text": load.TEXT, "metadata": {"age": "old"}}).encode()
    keys = [uuid.uuid4().hex for _ in range(stored // 10)]
    with Outboxd.running(lab) as side, Relay() as relay:
        load.post_bodies(side.api, body, keys)
        side.fill(stored - len(keys))
        measure.drain(side, relay, stored)
        side.sql("ANALYZE")

        def get(path: str) -> Any:
            status, answer = call_api(side.api.port, side.api.keys[0], path)
            if status != 200:
                raise InvalidRun(f"GET {path} answered {status}.")
            return answer

        paths = {
            "GET a receipt": f"/v1/receipts/{keys[0]}",
            "GET a message": f"/v1/messages/{get(f'/v1/receipts/{keys[0]}')['id']}",
            "GET a page of 50": "/v1/messages",
            "GET by state": "/v1/messages?state=failed",
            "GET by recipient": "/v1/messages?recipient=old@example.org",
            "GET by metadata": "/v1/messages?metadata=age:old",
            "GET suppressions": "/v1/suppressions",
        }
        figures = {name: 1000 * measure.median_seconds(partial(get, path), 15) for name, path in paths.items()}
        began = time.perf_counter()
        load.post_bodies(side.api, body, keys)
        figures["Replay an old key"] = 1000 * (time.perf_counter() - began) / len(keys)
        if side.count_messages() != stored:
            raise InvalidRun("A replay made a message.")
        return figures
