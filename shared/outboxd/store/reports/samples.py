"""A row of counts for each minute, so that charts never count messages."""

from datetime import datetime, timedelta

from sqlalchemy import Connection, text

from outboxd.delivery.results import Result
from outboxd.store.db import SEARCH, rows_as, transaction
from outboxd.store.reports.overview import COUNTS_BY_RESULT, Flow

KEPT_DAYS = 7


class Sample(Flow, kw_only=True):
    at: datetime
    oldest_due_seconds: float | None


_COUNTS = Flow.__struct_fields__
_STEP = timedelta(hours=2)

# The minute before the last is counted again, for transactions that began in it and committed later.
_FROM = text("""
    SELECT greatest(max(minute) - interval '1 minute', date_trunc('minute', now()) - interval '1 day') AS first,
        date_trunc('minute', now()) AS present
    FROM samples
""")

_RECORD = text(f"""
    WITH forgotten AS (DELETE FROM samples WHERE minute < now() - interval '{KEPT_DAYS} days')
    INSERT INTO samples AS s (minute, accepted, {", ".join(Result)}, oldest_due_seconds)
    SELECT minute,
        (SELECT count(*) FROM messages WHERE accepted_at >= minute AND accepted_at < minute + interval '1 minute'),
        tried.*, CASE WHEN minute = date_trunc('minute', now()) THEN CAST(:oldest_due_seconds AS float8) END
    FROM generate_series(CAST(:first AS timestamptz), :last, interval '1 minute') minute, LATERAL (
        SELECT {COUNTS_BY_RESULT} FROM attempts
        WHERE finished_at >= minute AND finished_at < minute + interval '1 minute'
    ) tried
    ON CONFLICT (minute) DO UPDATE SET {", ".join(f"{count} = excluded.{count}" for count in _COUNTS)},
        oldest_due_seconds = greatest(s.oldest_due_seconds, excluded.oldest_due_seconds)
""")

_SERIES = text(f"""
    SELECT at, max(oldest_due_seconds) AS oldest_due_seconds,
        {", ".join(f"coalesce(sum({count}), 0) AS {count}" for count in _COUNTS)}
    FROM date_bin(:step, now(), 'epoch') latest, generate_series(latest - :step * (:points - 1), latest, :step) at
    LEFT JOIN samples ON date_bin(:step, minute, 'epoch') = at
    GROUP BY at ORDER BY at
""")


@transaction(SEARCH)
def record(connection: Connection, oldest_due_seconds: float) -> bool:
    """Count the minutes since the last sample, two hours at a time and a day at most. Return whether that was all."""
    if not connection.scalar(text("SELECT pg_try_advisory_xact_lock(hashtext('outboxd samples'), 0)")):
        return True
    span = connection.execute(_FROM).one()
    last = min(span.first + _STEP, span.present)
    connection.execute(_RECORD, {"first": span.first, "last": last, "oldest_due_seconds": oldest_due_seconds})
    return bool(last == span.present)


@transaction(SEARCH)
def series(connection: Connection, step: timedelta, points: int) -> list[Sample]:
    return rows_as(Sample, connection.execute(_SERIES, {"step": step, "points": points}))
