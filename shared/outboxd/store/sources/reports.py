"""What the API last saw of each source. On-call reads it here, and so needs no access to an application's database."""

from datetime import datetime

from msgspec import Struct
from sqlalchemy import Connection, text

from outboxd.store.db import rows_as, to_json
from outboxd.store.sources.table import TableSurvey


class ReportedRow(Struct):
    """A row that is still in the table. Its key is the idempotency key, so a name with an address in it is hashed."""

    id: str
    key: str
    inserted_at: datetime
    problem: str | None
    retry_reason: str | None


class FoundRow(ReportedRow):
    source: str


class SourceReport(Struct):
    name: str
    account: str
    table: str
    silent_seconds: float  # Since any API process reported.
    error: str | None
    failing_seconds: float
    backlog: int
    deferred: int
    retry_reason: str | None
    oldest_seconds: float
    oldest_due_seconds: float
    rejected: int
    rejected_key: str | None  # Of the newest rejected row.
    rejected_problem: str | None


_RECORD = text("""
    INSERT INTO sources AS s (name, account, table_name, error, failing_since)
    VALUES (:name, :account, :table, :error, CASE WHEN CAST(:error AS text) IS NOT NULL THEN now() END)
    ON CONFLICT (name) DO UPDATE SET
        account = excluded.account, table_name = excluded.table_name, reported_at = now(), error = excluded.error,
        failing_since = CASE WHEN excluded.error IS NOT NULL THEN coalesce(s.failing_since, now()) END
""")

# Keeping an unchanged list saves writing it again.
_RECORD_SURVEY = text("""
    UPDATE sources SET
        backlog = :backlog, deferred = :deferred, retry_reason = :retry_reason, oldest_seconds = :oldest_seconds,
        oldest_due_seconds = :oldest_due_seconds, rejected = :rejected,
        listed = CASE WHEN listed = given THEN listed ELSE given END
    FROM CAST(:listed AS jsonb) given WHERE name = :name
""")

_LIST = text("""
    SELECT name, account, table_name AS table, error, backlog, deferred, retry_reason, oldest_seconds,
        oldest_due_seconds, rejected,
        CAST(extract(epoch FROM now() - reported_at) AS float8) AS silent_seconds,
        CAST(coalesce(extract(epoch FROM now() - failing_since), 0) AS float8) AS failing_seconds,
        CASE WHEN rejected > 0 THEN listed->0->>'key' END AS rejected_key, listed->0->>'problem' AS rejected_problem
    FROM sources ORDER BY name
""")

_FIND_ROWS = text("""
    SELECT name AS source, r.*
    FROM sources, jsonb_to_recordset(listed) AS r(
        id text, key text, inserted_at timestamptz, problem text, retry_reason text
    )
    WHERE r.key = ANY(:keys) OR r.id = ANY(:keys)
    ORDER BY name, inserted_at LIMIT 20
""")


def record(connection: Connection, name: str, account: str, table: str, error: str | None) -> None:
    connection.execute(_RECORD, {"name": name, "account": account, "table": table, "error": error})


def record_survey(connection: Connection, name: str, survey: TableSurvey, listed: list[ReportedRow]) -> None:
    connection.execute(_RECORD_SURVEY, survey._asdict() | {"name": name, "listed": to_json(listed)})


def list_all(connection: Connection) -> list[SourceReport]:
    return rows_as(SourceReport, connection.execute(_LIST))


def find_rows(connection: Connection, keys: list[str]) -> list[FoundRow]:
    """Return the reported rows that have one of these as their key or ID."""
    return rows_as(FoundRow, connection.execute(_FIND_ROWS, {"keys": keys}))


def delete(connection: Connection, name: str) -> bool:
    return bool(connection.execute(text("DELETE FROM sources WHERE name = :name"), {"name": name}).rowcount)
