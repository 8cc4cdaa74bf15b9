"""Idempotent runs, the pace of a replay, versions of pauses, and an index for searching the audit trail."""

from alembic import op

revision = "0007"
down_revision = "0006"

RUNS = """
ALTER TABLE runs
    ADD COLUMN idempotency_key text UNIQUE,
    ADD COLUMN fingerprint bytea,
    -- A paced replay's messages a second, the time of its next send, and the next slot for mail that is held back.
    ADD COLUMN rate float8,
    ADD COLUMN next_turn_at timestamptz NOT NULL DEFAULT now(),
    ADD COLUMN next_slot_at timestamptz NOT NULL DEFAULT now();

-- The run whose rate this row must keep to.
ALTER TABLE outbox ADD COLUMN paced_by bigint;
"""

PAUSES = """
-- Each pause and resume adds one, so that an action can name the state that its author saw.
ALTER TABLE accounts ADD COLUMN pause_version int NOT NULL DEFAULT 0;
ALTER TABLE providers ADD COLUMN pause_version int NOT NULL DEFAULT 0;
"""

AUDIT = """
-- All but the entries that every message has, and those that a run's own entry sums up.
CREATE INDEX audit_searchable ON audit (id)
    WHERE action NOT IN ('accept', 'event') AND (message_id IS NULL OR detail->'run' IS NULL);
"""


def upgrade() -> None:
    # In the order in which the statements that accept and claim mail lock them, so that none deadlocks with us.
    op.execute("LOCK TABLE accounts, outbox")
    for statements in (RUNS, PAUSES, AUDIT):
        op.execute(statements)
