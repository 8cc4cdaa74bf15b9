"""Sources: tables in applications' databases, whose rows the API accepts as messages."""

from alembic import op

revision = "0011"
down_revision = "0010"

SOURCES = """
-- What an API process last saw of each source. Its settings are not stored.
CREATE TABLE sources (
    name               text PRIMARY KEY,
    account            text NOT NULL,
    table_name         text NOT NULL,
    reported_at        timestamptz NOT NULL DEFAULT now(),
    error              text,
    failing_since      timestamptz,
    backlog            int NOT NULL DEFAULT 0,
    deferred           int NOT NULL DEFAULT 0,
    retry_reason       text,
    oldest_seconds     float8 NOT NULL DEFAULT 0,
    oldest_due_seconds float8 NOT NULL DEFAULT 0,
    rejected           int NOT NULL DEFAULT 0,
    -- Keys and reasons: the newest rejected rows, then the first waiting ones.
    listed             jsonb NOT NULL DEFAULT '[]',
    CHECK ((error IS NULL) = (failing_since IS NULL))
);

-- A source posts under a credential of its own, which no secret opens.
ALTER TABLE credentials ADD COLUMN source text;
"""


def upgrade() -> None:
    op.execute(SOURCES)
