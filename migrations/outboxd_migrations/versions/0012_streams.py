"""Streams: the kinds of mail in an account, each with its own priority, route and quota.

The index builds stand between the changes to `outbox` and to `messages`, so that no transaction locks both.
"""

from alembic import op

revision = "0012"
down_revision = "0011"

STREAMS = """
CREATE TABLE streams (
    account_id  int NOT NULL REFERENCES accounts ON DELETE CASCADE,
    name        text COLLATE "C" NOT NULL CHECK (name <> ''),
    priority    text NOT NULL DEFAULT 'normal' CHECK (priority IN ('high', 'normal', 'low')),
    -- Empty for the account's route.
    route       text[] NOT NULL DEFAULT '{}',
    daily_quota int CHECK (daily_quota > 0),
    unsubscribe boolean NOT NULL DEFAULT false,
    created_at  timestamptz NOT NULL DEFAULT now(),
    -- A deleted stream takes no new mail. Its row stays, so that the mail it has keeps its route.
    deleted_at  timestamptz,
    PRIMARY KEY (account_id, name)
);
CREATE INDEX streams_with_routes ON streams (account_id, name) WHERE route <> '{}';
"""

# Each stream has its own part of these indexes, so a claim never steps over mail that has another route.
MAIL = """
ALTER TABLE outbox ADD COLUMN stream text COLLATE "C" NOT NULL DEFAULT '';
DROP INDEX outbox_ready, outbox_parked;
CREATE INDEX outbox_ready ON outbox (
    (CASE pinned_to WHEN '' THEN via ELSE pinned_to END), solo, account_id, stream,
    priority, (failed_at IS NOT NULL), due_at
) WHERE status = 'ready';
ALTER TABLE messages ADD COLUMN stream text;
CREATE INDEX outbox_parked ON outbox (parked_by, account_id, stream, due_at) WHERE status = 'parked';
"""

COUNTS = """
ALTER TABLE count_changes ADD COLUMN stream text NOT NULL DEFAULT '';
ALTER TABLE hourly_counts ADD COLUMN stream text NOT NULL DEFAULT '';
CREATE UNIQUE INDEX hourly_counts_key ON hourly_counts (hour, account_id, provider, stream);
ALTER TABLE hourly_counts DROP CONSTRAINT hourly_counts_pkey, ADD PRIMARY KEY USING INDEX hourly_counts_key;
"""


def upgrade() -> None:
    for statements in (STREAMS, MAIL, COUNTS):
        op.execute(statements)
