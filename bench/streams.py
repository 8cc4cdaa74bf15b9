"""What streams cost: mail in a stream, and mail beside another stream's stalled backlog."""

import dataclasses
import time
from collections.abc import Iterator

from bench import load
from bench import measurements as measure
from bench.lab import Lab, Relay
from bench.report import Row
from bench.sides import Outboxd


def streams(lab: Lab) -> Iterator[Row]:
    mails = lab.mails(60_000)
    with Outboxd.running(lab) as side:
        side.run("streams", "create", "account-0", "own", "--provider", "relay", "--daily-quota", "1000000000")
        side.run("streams", "create", "account-0", "stalled", "--provider", "absent", "--priority", "high")
        _accept_rate(side, "stalled", 500)  # Warms the API up.
        plain_accept, plain_drain = _accept_rate(side, None, mails), _drain_rate(side, mails)
        yield Row(
            "Batch accept, stream with a quota", "/s", _accept_rate(side, "own", mails), plain_accept, "no stream"
        )
        yield Row("Drain, stream with a route", "/s", _drain_rate(side, mails), plain_drain, "no stream", at_least=0.8)
        _accept_rate(side, "stalled", mails)
        _accept_rate(side, None, mails)
        yield Row("Drain, beside a stalled stream", "/s", _drain_rate(side, mails), plain_drain, "alone", at_least=0.8)


def _accept_rate(side: Outboxd, stream: str | None, mails: int) -> float:
    api, start = dataclasses.replace(side.api, fields={"text": load.TEXT, "stream": stream}), time.perf_counter()
    load.post_in_batches(api, mails)
    return mails / (time.perf_counter() - start)


def _drain_rate(side: Outboxd, mails: int) -> float:
    with Relay() as relay:
        return measure.drain(side, relay, mails)
