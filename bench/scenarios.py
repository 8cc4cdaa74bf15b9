"""The scenarios and their targets. Each scenario yields rows of the report."""

from collections.abc import Callable, Iterator

from bench import (
    client,
    excess,
    features,
    jobs,
    limits,
    oncall,
    postfix,
    sources,
    streams,
    tokens,
    trouble,
    upgrade,
    usual,
    wide,
)
from bench import measurements as measure
from bench.lab import Lab
from bench.report import Row
from bench.sides import Baseline, Outboxd

# Backlogs differ so that each side drains for several seconds.
OUR_BACKLOG, BASELINE_BACKLOG = 60_000, 10_000
OUR_FAR_BACKLOG, BASELINE_FAR_BACKLOG = 6_000, 1_000


def drain(lab: Lab) -> Iterator[Row]:
    theirs = measure.drain_rate(lab, Baseline, lab.mails(BASELINE_BACKLOG))
    yield Row("Drain, loopback relay", "/s", _plain_rate(lab), theirs, at_least=5)


def drain_far(lab: Lab) -> Iterator[Row]:
    theirs = measure.drain_rate(lab, Baseline, lab.mails(BASELINE_FAR_BACKLOG), round_trip_ms=20)
    yield Row("Drain, relay 20 ms away", "/s", _far_rate(lab, 1), theirs, at_least=3.9)


def drain_lock_step(lab: Lab) -> Iterator[Row]:
    theirs = measure.drain_rate(lab, Baseline, lab.mails(BASELINE_BACKLOG), pipelining=False)
    ours = measure.drain_rate(lab, Outboxd, lab.mails(OUR_BACKLOG), pipelining=False)
    yield Row("Drain, no PIPELINING", "/s", ours, theirs, at_least=2.5)


def accept(lab: Lab) -> Iterator[Row]:
    theirs = measure.accept_rate(lab, Baseline)
    yield Row("Accept, 64 connections", "/s", measure.accept_rate(lab, Outboxd), theirs, at_least=4)


def accept_batch(lab: Lab) -> Iterator[Row]:
    theirs = measure.accept_rate(lab, Baseline)
    yield Row("Accept, batch endpoint", "/s", measure.batch_accept_rate(lab, lab.mails(60_000)), theirs, at_least=12)


def latency(lab: Lab) -> Iterator[Row]:
    theirs, ours = measure.latency_ms(lab, Baseline), measure.latency_ms(lab, Outboxd)
    for name, our_ms, their_ms in zip(("median", "p99"), ours, theirs, strict=True):
        yield Row(f"POST to relay at 50/s, {name}", " ms", our_ms, their_ms, at_most=1)


def million(lab: Lab) -> Iterator[Row]:
    plain, mails = _plain_rate(lab), lab.mails(1_000_000)
    due, peak, afterwards = measure.drain_rates_at_size(lab, mails, lab.mails(OUR_BACKLOG))
    yield Row(f"Drain, {mails:,} due", "/s", due, plain, "plain drain", at_least=0.8)
    yield Row(f"Worker's peak memory, {mails:,} due", " MB", peak)
    yield Row(f"Drain, {mails:,} in history", "/s", afterwards, plain, "plain drain", at_least=0.8)


def accounts(lab: Lab) -> Iterator[Row]:
    count = lab.mails(1_000)
    rate = measure.drain_rate(lab, Outboxd, lab.mails(OUR_BACKLOG), accounts=count)
    yield Row(f"Drain, {count:,} accounts", "/s", rate, _plain_rate(lab), "plain drain", at_least=0.8)


def snapshot(lab: Lab) -> Iterator[Row]:
    mails = lab.mails(200_000)
    rate = measure.drain_rate_under_old_snapshot(lab, mails)
    yield Row(f"Drain of {mails:,}, old snapshot", "/s", rate, _plain_rate(lab), "plain drain", at_least=0.5)


def workers(lab: Lab) -> Iterator[Row]:
    one = _far_rate(lab, 1)
    yield Row("1 worker, 20 ms away", "/s", one)
    for count in (2, 4):
        yield Row(f"{count} workers, 20 ms away", "/s", _far_rate(lab, count), count * one, "linear", at_least=0.9)


def idle(lab: Lab) -> Iterator[Row]:
    yield Row("Idle worker, share of a core", "%", measure.idle_percent_of_a_core(lab), at_most=1)


def _plain_rate(lab: Lab) -> float:
    return measure.drain_rate(lab, Outboxd, lab.mails(OUR_BACKLOG))


def _far_rate(lab: Lab, workers: int) -> float:
    return measure.drain_rate(lab, Outboxd, workers * lab.mails(OUR_FAR_BACKLOG), round_trip_ms=20, workers=workers)


Scenario = Callable[[Lab], Iterator[Row]]

_GROUPS: dict[str, list[Scenario]] = {
    "baseline": [drain, drain_far, drain_lock_step, accept, accept_batch, latency],
    "usual": [usual.html, usual.far_database, usual.quota, usual.far_quota],
    "scale": [million, accounts, snapshot, workers, idle, streams.streams],
    "wide": [wide.shapes, wide.beside_large, wide.providers, wide.reads, client.client, limits.start_up],
    "tenants": [features.features],
    "limits": [limits.memory, limits.turns, limits.rate_limit, limits.revoke, limits.outage],
    "trouble": [trouble.crash, trouble.locked_table, trouble.failover, trouble.retries, trouble.unused_providers],
    "callers": [excess.excess, tokens.accept_tokens],
    "jobs": [jobs.webhooks, jobs.retention, jobs.steady],
    "sources": [sources.source_latency, sources.source_backlog, sources.source_idle],
    "oncall": [oncall.oncall],
    "upgrade": [upgrade.upgrade],
    "postfix": [postfix.smtp],
}
SCENARIOS = {scenario.__name__.replace("_", "-"): scenario for group in _GROUPS.values() for scenario in group}
GROUPS = {group: [name for name in SCENARIOS if SCENARIOS[name] in members] for group, members in _GROUPS.items()}
NEED_WRK = {"accept-tokens", *GROUPS["usual"], "accept", "accept-batch", "revoke"}
NEED_LINUX = {"excess", "million", "idle", "memory", "unused-providers", "source-idle"}
