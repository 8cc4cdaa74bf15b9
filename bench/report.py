"""Figures, their medians over rounds, and the table."""

import dataclasses
from collections.abc import Sequence
from statistics import median

from rich import box
from rich.table import Table


@dataclasses.dataclass(frozen=True)
class Row:
    """One line of the report. The target applies to the ratio, or to the figure if there is no reference."""

    name: str
    unit: str
    figure: float
    reference: float | None = None
    reference_name: str = "baseline"
    at_least: float | None = None
    at_most: float | None = None
    scores: Sequence[float] = ()  # Of each round.

    @property
    def score(self) -> float:
        return self.figure if self.reference is None else self.figure / self.reference

    @property
    def meets_target(self) -> bool:
        return self.score >= (self.at_least or 0) and self.score <= (self.at_most or float("inf"))

    def cells(self) -> list[str]:
        figure = self._amount(self.figure)
        spread = f"{min(self.scores):,.2f} to {max(self.scores):,.2f}" if len(self.scores) > 1 else ""
        if self.reference is None:
            return [self.name, figure, "", "", spread, self._target(self.unit)]
        reference = f"{self.reference_name} {self._amount(self.reference)}"
        return [self.name, figure, reference, f"{self.score:.2f}x", spread, self._target("x")]

    def _amount(self, value: float) -> str:
        return f"{value:,.{0 if value >= 100 else 2}f}{self.unit}"

    def _target(self, unit: str) -> str:
        verdict = "met" if self.meets_target else "MISSED"
        if self.at_least and self.at_most:
            return f"{self.at_least:g} to {self.at_most:g}{unit} {verdict}"
        if self.at_least:
            return f">= {self.at_least:g}{unit} {verdict}"
        return f"<= {self.at_most:g}{unit} {verdict}" if self.at_most else ""


def medians(rounds: Sequence[Sequence[Row]]) -> list[Row]:
    return [
        dataclasses.replace(
            same[0],
            figure=median(row.figure for row in same),
            reference=same[0].reference and median(row.reference or 0 for row in same),
            scores=[row.score for row in same],
        )
        for same in zip(*rounds, strict=True)
    ]


def table(rows: Sequence[Row]) -> Table:
    result = Table("", "outboxd", "Compared with", "Ratio", "By round", "Target", box=box.MARKDOWN)
    for column in result.columns[1:5]:
        column.justify = "right"
    for row in rows:
        result.add_row(*row.cells())
    return result
