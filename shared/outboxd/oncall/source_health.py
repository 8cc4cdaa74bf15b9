"""Health rules on sources: whether each is polled, whether its rows move, and whether any is rejected."""

from collections.abc import Iterator, Sequence

from outboxd.oncall.advice import Advice
from outboxd.oncall.formatting import counted, duration
from outboxd.oncall.problems import HealthProblem, Severity
from outboxd.store.sources.reports import SourceReport

RULES = ("source", "rejected_rows", "deferred_rows")

# Longer than a restart of the API or a failover of the application's database.
GRACE_SECONDS = 60


def is_moving(source: SourceReport) -> bool:
    return not source.error and source.silent_seconds <= GRACE_SECONDS


def problems(sources: Sequence[SourceReport], max_age_seconds: float) -> Iterator[HealthProblem]:
    for source in sources:
        if found := outage(source) or _delay(source, max_age_seconds):
            yield found
        yield from _refused_rows(source)


def outage(source: SourceReport) -> HealthProblem | None:
    if source.silent_seconds > GRACE_SECONDS:
        text = f"No API process has polled the source {source.name} for {duration(source.silent_seconds)}."
        step = f"Start an API with it in its settings. If it is retired, run `outboxd sources forget {source.name}`."
        return HealthProblem("source", "critical", text, Advice(step, "outboxd sources list"))
    if source.error:
        level: Severity = "critical" if source.failing_seconds > GRACE_SECONDS else "warning"
        text = f"The source {source.name} has been failing for {duration(source.failing_seconds)}: {source.error}"
        step = "Check its settings where the API runs. Its rows are safe, and go once this is fixed."
        return HealthProblem("source", level, text, Advice(step, "outboxd doctor"))
    return None


def _delay(source: SourceReport, max_age_seconds: float) -> HealthProblem | None:
    if source.oldest_due_seconds <= max_age_seconds:
        return None
    text = (
        f"The source {source.name} holds {counted(source.backlog, 'row')}, "
        f"and the oldest has waited {duration(source.oldest_due_seconds)}."
    )
    step = "If the backlog is not falling, add API processes, or end the transaction that has locked these rows."
    return HealthProblem("source", "critical", text, Advice(step, "outboxd sources list"))


def _refused_rows(source: SourceReport) -> Iterator[HealthProblem]:
    if source.rejected:
        text = (
            f"The source {source.name} holds {counted(source.rejected, 'rejected row')}. "
            f"The newest: {source.rejected_problem}"
        )
        step = f"In {source.table}, correct each row and clear its `problem`, or delete it."
        yield HealthProblem("rejected_rows", "warning", text, Advice(step, f"outboxd explain {source.rejected_key}"))
    if source.deferred:
        text = f"{counted(source.deferred, 'row')} of the source {source.name} must wait: {source.retry_reason}"
        step = "They are retried by themselves, and hold up no other row."
        yield HealthProblem("deferred_rows", "warning", text, Advice(step, "outboxd sources list"))
