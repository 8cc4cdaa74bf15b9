"""Explains a row that is still in an application's table, and so is not yet a message."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct
from sqlalchemy import Connection

from outboxd.errors import NotFound
from outboxd.intake.idempotency import key_from_name
from outboxd.oncall import source_health
from outboxd.oncall.advice import Advice
from outboxd.store.sources import reports
from outboxd.store.sources.reports import FoundRow, SourceReport


class RowExplanation(Struct):
    row: FoundRow
    account: str
    state: Literal["rejected", "waiting"]
    why: str
    next_step: Advice

    def describe(self) -> str:
        return f"{self.why} {self.next_step.text}"


class StillInTable(NotFound):
    """No message has this key, but rows do."""

    def __init__(self, rows: Sequence[RowExplanation]) -> None:
        super().__init__(f"No message has that key yet. {rows[0].describe()}")
        self.rows = rows


def find(connection: Connection, reference: str) -> list[RowExplanation]:
    """Return the rows with this key, name or ID, as an API process last saw them."""
    rows = reports.find_rows(connection, [key_from_name(reference), key_from_name(reference.strip())])
    sources = {source.name: source for source in reports.list_all(connection)} if rows else {}
    return [
        RowExplanation(row, source.account, *_diagnose(row, source))
        for row in rows
        if (source := sources.get(row.source))
    ]


def raise_if_in_table(connection: Connection, reference: str, only_accounts: Sequence[str] | None = None) -> None:
    if rows := [row for row in find(connection, reference) if only_accounts is None or row.account in only_accounts]:
        raise StillInTable(rows)


def rejected_repeats(connection: Connection, account: str, key: str) -> list[Advice]:
    """Return a step for each row that was rejected though a message has its key."""
    repeats = [row for row in find(connection, key) if row.state == "rejected" and row.account == account]
    return [Advice(f"Its key was used again. {row.describe()}") for row in repeats]


def _diagnose(row: FoundRow, source: SourceReport) -> tuple[Literal["rejected", "waiting"], str, Advice]:
    which = f"Row {row.id} of the source {source.name}"
    if row.problem:
        step = f"In {source.table}, correct the row and set its `problem` to NULL, or delete it."
        return "rejected", f"{which} was rejected: {row.problem.removesuffix('.')}.", Advice(step)
    if outage := source_health.outage(source):
        return "waiting", f"{which} waits. {outage.text}", outage.advice
    if row.retry_reason:
        step = "It is retried by itself. To retry it now, set its `retry_at` to NULL."
        return "waiting", f"{which} waits: {row.retry_reason}", Advice(step)
    return "waiting", f"{which} waits its turn.", Advice("It needs nothing from you.")
