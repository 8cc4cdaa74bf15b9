"""Counts of what became of mail, the columns that health rules read, and what is kept of providers' events."""

from alembic import op

revision = "0006"
down_revision = "0005"

COUNTS = """
-- Recipients, by the hour in which their message was accepted. The provider is that of the last attempt, or empty.
CREATE TABLE hourly_counts (
    hour       timestamptz NOT NULL,
    account_id int NOT NULL,
    provider   text NOT NULL,
    -- Without the messages that are in the outbox.
    accepted   int NOT NULL,
    sent       int NOT NULL,
    delivered  int NOT NULL,
    bounced    int NOT NULL,
    complained int NOT NULL,
    failed     int NOT NULL,
    expired    int NOT NULL,
    suppressed int NOT NULL,
    PRIMARY KEY (hour, account_id, provider)
);

-- What is still to be added to hourly_counts. Writers only insert here, so they never wait for each other.
CREATE TABLE count_changes (LIKE hourly_counts) WITH (
    autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 2000, vacuum_truncate = off
);

INSERT INTO hourly_counts
SELECT to_timestamp(hour * 3600), account_id, coalesce(provider, ''),
    count(*) FILTER (WHERE state NOT IN ('queued', 'retrying')),
    count(*) FILTER (WHERE reached IN ('sent', 'delivered', 'bounced', 'complained')),
    count(*) FILTER (WHERE reached = 'delivered'), count(*) FILTER (WHERE reached = 'bounced'),
    count(*) FILTER (WHERE reached = 'complained'), count(*) FILTER (WHERE reached = 'failed'),
    count(*) FILTER (WHERE reached = 'expired'), count(*) FILTER (WHERE reached = 'suppressed')
FROM (
    SELECT CAST(CAST('x' || encode(uuid_send(id), 'hex') AS bit(48)) AS bigint) / 3600000 AS hour,
        account_id, provider, state, jsonb_array_elements(recipients)->>'state' AS reached
    FROM outcomes JOIN messages ON id = message_id WHERE jsonb_typeof(recipients) = 'array'
) recipients
GROUP BY hour, account_id, 3;
"""

# Rows that finished under an earlier release have none of these, so the health rules leave them out.
OUTCOMES = """
ALTER TABLE outcomes
    ADD COLUMN account_id int,
    ADD COLUMN can_expire boolean,
    -- When it was sent, failed or expired. A provider's event does not move this.
    ADD COLUMN finished_at timestamptz;
CREATE INDEX outcomes_latest ON outcomes (account_id, can_expire, finished_at) WHERE finished_at IS NOT NULL;
CREATE INDEX outcomes_troubled ON outcomes (account_id, can_expire, changed_at) WHERE finished_at IS NOT NULL
    AND recipients @? '$[*].state ? (@ == "bounced" || @ == "complained" || @ == "expired")';
"""

JOBS = """
ALTER TABLE jobs
    ADD COLUMN started_at timestamptz,
    -- Why its last run did not go through Redis.
    ADD COLUMN redis_error text;
"""

EVENTS = """
CREATE TABLE event_signatures (
    signature text COLLATE "C" PRIMARY KEY,
    -- Of the event that it first came with.
    digest    bytea NOT NULL,
    seen_at   timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX event_signatures_by_time ON event_signatures (seen_at);

-- By address. This comes last, because its lock stops posts until we commit.
ALTER TABLE contents ADD COLUMN event_replies jsonb;
"""


def upgrade() -> None:
    for statements in (COUNTS, OUTCOMES, JOBS, EVENTS):
        op.execute(statements)
