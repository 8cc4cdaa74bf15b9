"""The figures of `outboxd stats` as gauges."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily as Gauge

from outboxd.errors import DatabaseError
from outboxd.oncall import stats
from outboxd.oncall.stats import StatsQuery
from outboxd.store.counts import OUTCOMES
from outboxd_api.admin.gauges import AdminCollector


class OutcomeGauges(AdminCollector):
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
