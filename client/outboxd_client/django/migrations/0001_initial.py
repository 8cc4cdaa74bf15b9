"""Creates the outbox table, as `outboxd sources schema` prints it."""

from typing import Any

from django.db import migrations

TABLE = """
CREATE TABLE IF NOT EXISTS outboxd_outbox (
    id           uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    key          text DEFAULT gen_random_uuid(),
    message      text,
    created_at   timestamptz NOT NULL DEFAULT clock_timestamp(),
    problem      text,
    retry_at     timestamptz,
    retry_reason text
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = false)
"""
INDEXES = [
    "CREATE INDEX IF NOT EXISTS outboxd_outbox_due ON outboxd_outbox ((coalesce(retry_at, created_at)))"
    " WHERE problem IS NULL",
    "CREATE INDEX IF NOT EXISTS outboxd_outbox_rejected ON outboxd_outbox (created_at) WHERE problem IS NOT NULL",
]


class RunOnPostgres(migrations.RunSQL):
    """Skips other databases, so that a project can still develop and test on SQLite with another email backend."""

    def database_forwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        if schema_editor.connection.vendor == "postgresql":
            super().database_forwards(app_label, schema_editor, from_state, to_state)


class Migration(migrations.Migration):
    initial = True
    operations = [RunOnPostgres([TABLE, *INDEXES], reverse_sql="DROP TABLE IF EXISTS outboxd_outbox")]
