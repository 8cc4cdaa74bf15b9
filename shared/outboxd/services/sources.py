"""A source's use cases in our own database: who it posts as, and what is recorded about it."""

from datetime import UTC, datetime

from sqlalchemy import Connection

from outboxd.auth.principal import Principal
from outboxd.config.sources import SourceSettings
from outboxd.errors import NotFound
from outboxd.intake.rows import key_of
from outboxd.services.authenticate import authenticate
from outboxd.store import audit
from outboxd.store.identity import accounts, credentials
from outboxd.store.sources import reports
from outboxd.store.sources.reports import ReportedRow
from outboxd.store.sources.table import TableSurvey


def principal_of(connection: Connection, name: str, source: SourceSettings) -> Principal:
    """Return who a source posts as. It shares its idempotency scope with the API keys of the same client."""
    account = accounts.get_by_name(connection, source.account)
    return authenticate(connection, credentials.ensure_for_source(connection, name, account.id, source.client or name))


def report(
    connection: Connection, name: str, source: SourceSettings, survey: TableSurvey | None, error: str | None
) -> None:
    """Record that a source is being polled, and how that goes. Without a survey, the last one stands."""
    reports.record(connection, name, source.account, source.table, error)
    if survey:
        listed = [
            ReportedRow(
                row.id,
                key_of(row.id, row.key),
                datetime.fromtimestamp(row.inserted_at, UTC),
                row.problem,
                row.retry_reason,
            )
            for row in survey.rows
        ]
        reports.record_survey(connection, name, survey, listed)


def forget(connection: Connection, actor: str, name: str) -> None:
    if not reports.delete(connection, name):
        raise NotFound(f"No source is named {name}. See `outboxd sources list`.")
    audit.record(connection, actor, "source.forget", detail={"source": name})
