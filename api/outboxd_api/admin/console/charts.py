"""Works out the bars of the overview's charts. The template draws them."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import NamedTuple

from outboxd.oncall.formatting import duration
from outboxd.store.reports.samples import Sample


class Period(NamedTuple):
    step: timedelta
    points: int


PERIODS = {
    "1h": Period(timedelta(minutes=1), 60),
    "6h": Period(timedelta(minutes=5), 72),
    "24h": Period(timedelta(minutes=20), 72),
    "7d": Period(timedelta(hours=2), 84),
}

_COUNT_TOPS = [first * 10**power for power in range(12) for first in (2, 4, 6, 10)]
_AGE_TOPS = [10, 30, 60, 120, 600, 1200, 3600, 7200, 21_600, 43_200, *(86_400 * 2**power for power in range(16))]


class Segment(NamedTuple):
    """A part of a bar, in hundredths of the chart's height from its top."""

    series: str
    top: float
    height: float


class Column(NamedTuple):
    caption: str
    segments: list[Segment]


class Chart(NamedTuple):
    title: str
    unit: str
    legend: dict[str, str]  # A figure for each series.
    columns: list[Column]
    line: str  # The points of a polyline.
    heights: list[str]
    times: list[str]


def charts(samples: Sequence[Sample], period: Period) -> list[Chart]:
    each = f"per {duration(period.step.total_seconds()).replace('1m', 'minute')}"
    failures = ["refused", "unknown", "unavailable", "deferred"]
    return [
        _chart("Flow", each, samples, ["sent"], line="accepted"),
        _chart("Backlog age", "oldest due mail", samples, ["oldest_due_seconds"], _AGE_TOPS, duration, max),
        _chart("Failures", f"attempts {each}", samples, failures),
    ]


def _chart(
    title: str,
    unit: str,
    samples: Sequence[Sample],
    stacked: list[str],
    tops: Sequence[int] = _COUNT_TOPS,
    spell: Callable[[float], str] = "{:,.0f}".format,
    summarise: Callable[[list[float]], float] = sum,
    line: str | None = None,
) -> Chart:
    names = [line, *stacked] if line else stacked
    values = {name: [getattr(sample, name) or 0 for sample in samples] for name in names}
    labels = {name: "worst" if name == "oldest_due_seconds" else name for name in names}
    highest = max(*map(sum, zip(*(values[name] for name in stacked), strict=True)), *values[names[0]])
    top = next((round_number for round_number in tops if round_number >= highest), highest)
    clock = "%a %H:%M" if samples[-1].at - samples[0].at > timedelta(hours=12) else "%H:%M"

    columns = []
    for index, sample in enumerate(samples):
        segments, level = [], 100.0
        for name in stacked:
            if value := values[name][index]:
                height = max(100 * value / top, 1)  # One failure among thousands must still show.
                level -= height
                segments.append(Segment(labels[name], round(level, 2), round(height, 2)))
        known = [name for name in names if getattr(sample, name) is not None]
        figures = ", ".join(f"{labels[name]} {spell(values[name][index])}" for name in known)
        columns.append(Column(f"{sample.at:{clock}}: {figures or 'not sampled'}", segments))
    points = (
        [f"{index + 0.5},{100 - 100 * value / top:.2f}" for index, value in enumerate(values[line])] if line else []
    )
    return Chart(
        title,
        unit,
        {labels[name]: spell(summarise(values[name])) for name in names},
        columns,
        " ".join(points),
        [spell(top), spell(top / 2), "0"],
        [f"{samples[index].at:{clock}}" for index in (0, len(samples) // 2, -1)],
    )
