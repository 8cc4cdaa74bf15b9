"""A code beside every stored cause, and stored previews of bulk actions."""

from alembic import op

revision = "0004"
down_revision = "0003"

# The code of a cause that an earlier release wrote, from its text `c` and the state `s` that it explains.
CODE = """CASE
    WHEN {s} = 'suppressed' OR {c} LIKE 'suppressed: %' THEN 'suppressed'
    WHEN {s} = 'expired' THEN 'expired'
    WHEN {s} = 'cancelled' OR {c} = 'an operator found that it was not sent' THEN 'manual'
    WHEN {s} = 'complained' THEN 'complaint'
    WHEN {s} = 'bounced' THEN CASE WHEN {c} LIKE 'no such mailbox%' THEN 'no_such_mailbox' ELSE 'bounced' END
    WHEN {c} LIKE 'gave up: %' THEN 'gave_up'
    WHEN {c} = 'set apart from recipients that the relay turned down' THEN 'split_envelope'
    WHEN {c} ~ '^(outcome unknown: )?the worker''s lease lapsed$' THEN 'lease_expired'
    WHEN {c} = 'outcome unknown: workers die while sending it' THEN 'crashes_workers'
    WHEN {c} ~ '^outcome unknown: the (provider''s dedupe window|attempt cannot be repeated)' THEN 'dedupe_ended'
    WHEN {s} IN ('failed', 'partial') AND {c} IN (SELECT cause FROM suppressions WHERE cause_code = 'no_such_mailbox')
        THEN 'no_such_mailbox'
    ELSE 'provider'
END"""

CAUSE_CODES = f"""
ALTER TABLE suppressions ADD COLUMN cause_code text;
UPDATE suppressions SET cause_code = CASE
    WHEN message_id IS NULL THEN 'manual' WHEN cause = 'complained of spam' THEN 'complaint' ELSE 'no_such_mailbox'
END;

ALTER TABLE outcomes ADD COLUMN cause_code text;
UPDATE outcomes SET
    cause_code = CASE WHEN cause IS NOT NULL THEN {CODE.format(s="state", c="cause")} END,
    recipients = (
        SELECT jsonb_agg(
            CASE WHEN r->>'cause' IS NULL THEN r
            ELSE r || jsonb_build_object('cause_code', {CODE.format(s="r->>'state'", c="r->>'cause'")}) END
            ORDER BY position
        )
        FROM jsonb_array_elements(recipients) WITH ORDINALITY listed (r, position)
    )
WHERE cause IS NOT NULL OR recipients @? '$[*].cause';
"""

PREVIEWS = """
CREATE TABLE previews (
    as_of     timestamptz NOT NULL,
    -- A hash of the action and its filters.
    selection bytea NOT NULL,
    -- JSON with the figures that were shown and the IDs of the messages.
    document  text COMPRESSION lz4 NOT NULL,
    PRIMARY KEY (as_of, selection)
);
"""


def upgrade() -> None:
    for statements in (CAUSE_CODES, PREVIEWS):
        op.execute(statements)
