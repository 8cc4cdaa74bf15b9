"""Streams: the kinds of mail in an account, each with its own priority, route and quota."""

from alembic import op

revision = "0012"
down_revision = "0011"

STREAMS = """
CREATE TABLE streams (
    account_id  int NOT NULL REFERENCES accounts ON DELETE CASCADE,
    name        text NOT NULL CHECK (name <> ''),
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

ALTER TABLE messages ADD COLUMN stream text;
"""


def upgrade() -> None:
    op.execute(STREAMS)
