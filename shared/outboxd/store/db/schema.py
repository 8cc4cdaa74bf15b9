"""Which revision of the schema a database has."""

from sqlalchemy import Connection, text

from outboxd.errors import SchemaBehind

REVISION = "0018"


def current_revision(connection: Connection) -> str:
    """Return the revision, or "" for an empty database. Revisions are zero-padded, so they compare as text."""
    if connection.scalar(text("SELECT to_regclass('outboxd.alembic_version')")) is None:
        return ""
    return str(connection.scalar(text("SELECT coalesce(max(version_num), '') FROM alembic_version")))


def require_current(connection: Connection) -> None:
    """Raise SchemaBehind if the schema is too old. A newer one passes, because upgrades migrate first."""
    found = current_revision(connection)
    if found < REVISION:
        has = f"is at revision {found}" if found else "is not installed"
        raise SchemaBehind(f"The database schema {has}, and this release needs {REVISION}. Run `outboxd migrate`.")
