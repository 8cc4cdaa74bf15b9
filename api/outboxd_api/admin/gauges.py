"""The installation's gauges, read afresh at each scrape. No label holds an account, an address or a cause."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter
from typing import get_args

from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.registry import Collector

from outboxd.errors import DatabaseError
from outboxd.oncall import stats, status
from outboxd.oncall.context import AdminContext
from outboxd.oncall.fleet import ProviderState
from outboxd.oncall.problems import Severity
from outboxd.oncall.source_health import is_moving
from outboxd.oncall.stats import StatsQuery
from outboxd.store.counts import OUTCOMES
from outboxd.store.sources.reports import SourceReport


class AdminCollector(Collector):
    """Reads the database at each scrape."""

    def __init__(self, context: AdminContext) -> None:
        self._context = context

    def describe(self) -> list[Gauge]:
        """Return nothing. Without this method, registering the collector would run a scrape."""
        return []


class FleetGauges(AdminCollector):
    def collect(self) -> Iterator[Gauge]:
        try:
            found = status.read(self._context)
        except DatabaseError:
            found = None
        yield Gauge("outboxd_database_up", "Whether the database answered this scrape.", found is not None)
        if found is None:
            return
        backlog = found.backlog
        stages = {"due": backlog.due, "sending": backlog.sending, "later": backlog.later}
        yield _labelled("outboxd_backlog_messages", "Unfinished messages.", "stage", stages)
        late = "How long the oldest due mail has waited, leaving out low mail that is moving at a rate limit."
        yield Gauge("outboxd_oldest_due_seconds", late, backlog.delay_seconds)
        ages = backlog.oldest_due_by_priority
        yield _labelled("outboxd_due_age_seconds", "How long the oldest due mail has waited.", "priority", ages)
        unsent = {state.value: count for state, count in found.unsent.items()}
        yield _labelled("outboxd_unsent_messages", "Stored messages that have met trouble.", "state", unsent)
        yield Gauge("outboxd_workers", "Workers with a recent heartbeat.", len(found.workers))
        yield Gauge("outboxd_paused_accounts", "Accounts that an operator has paused.", len(found.paused_accounts))
        yield Gauge("outboxd_paused_senders", "Senders that a provider keeps refusing.", len(found.paused_senders))
        states = Gauge("outboxd_provider_state", "1 for the state that a provider is in.", labels=["provider", "state"])
        for provider in found.providers:
            for state in get_args(ProviderState):
                states.add_metric([provider.name, state], provider.state == state)
        yield states
        findings = Gauge("outboxd_findings", "Problems that `status` lists for a rule.", labels=["rule", "level"])
        counts = Counter((problem.rule, problem.level) for problem in found.problems)
        for labels in itertools.product(status.RULES, get_args(Severity)):
            findings.add_metric(labels, counts[labels])
        yield findings
        yield from _of_sources(found.sources)


class OutcomeGauges(AdminCollector):
    """The figures of `outboxd stats`."""

    def collect(self) -> Iterator[Gauge]:
        try:
            day = stats.read(self._context, StatsQuery(by="provider"))
        except DatabaseError:  # outboxd_database_up says so.
            return
        description = "Recipients of the last day's mail, by what has become of them."
        recipients = Gauge("outboxd_recipients_last_day", description, labels=["provider", "state"])
        for row in day.rows:
            for outcome in OUTCOMES:
                recipients.add_metric([row.provider or "", outcome], getattr(row, outcome))
        yield recipients


def _of_sources(sources: Sequence[SourceReport]) -> Iterator[Gauge]:
    for name, description, read in (
        ("up", "Whether an API process is moving a source's rows.", is_moving),
        ("backlog_rows", "Rows that wait in a source's table.", attrgetter("backlog")),
        ("oldest_seconds", "How long the oldest of them has waited.", attrgetter("oldest_seconds")),
        ("rejected_rows", "Rows with a problem, which wait for a person.", attrgetter("rejected")),
    ):
        yield _labelled(f"outboxd_source_{name}", description, "source", {one.name: read(one) for one in sources})


def _labelled(name: str, description: str, label: str, values: Mapping[str, float]) -> Gauge:
    gauge = Gauge(name, description, labels=[label])
    for label_value, value in values.items():
        gauge.add_metric([label_value], value)
    return gauge
