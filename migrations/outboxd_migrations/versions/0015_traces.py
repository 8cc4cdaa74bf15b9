"""The W3C traceparent that a message came with."""

from alembic import op

revision = "0015"
down_revision = "0014"

TRACES = """
ALTER TABLE messages ADD COLUMN traceparent text COLLATE "C";
-- By trace ID. A message without one adds no entry.
CREATE INDEX messages_of_trace ON messages (substr(traceparent, 4, 32)) WHERE traceparent IS NOT NULL;
"""


def upgrade() -> None:
    op.execute(TRACES)
