"""The definition of a source's table.

An insert must never abort or block the application's transaction. So `key` and `message` take any text or NULL, and
the only unique column is a random one. With `jsonb`, bad JSON would abort it, and so would JDBC's `setString`.
"""

_DDL = """\
CREATE TABLE IF NOT EXISTS {table} (
    id           uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    key          text DEFAULT gen_random_uuid(),
    message      text,
    created_at   timestamptz NOT NULL DEFAULT clock_timestamp(),
    problem      text,
    retry_at     timestamptz,
    retry_reason text
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = false);
CREATE INDEX IF NOT EXISTS {due} ON {table} ((coalesce(retry_at, created_at))) WHERE problem IS NULL;
CREATE INDEX IF NOT EXISTS {rejected} ON {table} (created_at) WHERE problem IS NOT NULL;
"""


def create_table(table: str) -> str:
    """Return the DDL. Vacuum may not truncate the table, because that takes a lock which would block inserts."""
    name = table.rpartition(".")[2][:54]
    return _DDL.format(table=quoted(table), due=quoted(f"{name}_due"), rejected=quoted(f"{name}_rejected"))


def quoted(table: str) -> str:
    """Quote a name that `parse_table` has checked."""
    return ".".join(f'"{part}"' for part in table.split("."))
