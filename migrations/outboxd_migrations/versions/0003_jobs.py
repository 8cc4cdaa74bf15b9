"""Background jobs, status webhooks, and the indexes that retention walks."""

from alembic import op

revision = "0003"
down_revision = "0002"

WEBHOOKS = """
CREATE TABLE webhook_endpoints (
    id               int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    account_id       int NOT NULL REFERENCES accounts,
    state            text NOT NULL DEFAULT 'active' CHECK (state IN ('active', 'disabled', 'removed')),
    types            text[] NOT NULL,
    -- A removed endpoint keeps its row, for its events to name, and loses these two.
    url              text,
    secret           text,
    old_secret       text,
    old_secret_until timestamptz,
    last_reply       text,
    created_at       timestamptz NOT NULL DEFAULT now(),
    CHECK (num_nulls(url, secret) = CASE state WHEN 'removed' THEN 2 ELSE 0 END),
    CHECK ((old_secret IS NULL) = (old_secret_until IS NULL))
);
CREATE INDEX webhook_endpoints_active ON webhook_endpoints (account_id) WHERE state = 'active';

-- One event for one endpoint. Like every table that is written for each message, it has no foreign keys.
CREATE TABLE webhook_events (
    id          uuid NOT NULL,
    message_id  uuid NOT NULL,
    -- When it entered its state.
    since       timestamptz NOT NULL DEFAULT now(),
    due_at      timestamptz DEFAULT now(),
    endpoint_id int NOT NULL,
    attempts    int NOT NULL DEFAULT 0,
    state       text NOT NULL DEFAULT 'pending' CHECK (state IN ('pending', 'delivered', 'failed')),
    type        text NOT NULL,
    last_reply  text,
    payload     text NOT NULL,
    PRIMARY KEY (id, endpoint_id),
    CHECK ((state = 'pending') = (due_at IS NOT NULL))
) WITH (
    -- The dispatcher looks into the index of due events every second, and each finished one lies dead in it.
    autovacuum_vacuum_scale_factor = 0.01,
    vacuum_index_cleanup = on,
    vacuum_truncate = off
);
CREATE INDEX webhook_events_due ON webhook_events (endpoint_id, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX webhook_events_by_state ON webhook_events (endpoint_id, state, since);
"""

JOBS = """
-- Every job recurs: one row delivers each endpoint's events, and one prunes.
CREATE TABLE jobs (
    id          int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    kind        text NOT NULL CHECK (kind IN ('webhooks', 'prune')),
    endpoint_id int UNIQUE REFERENCES webhook_endpoints,
    due_at      timestamptz NOT NULL DEFAULT now(),
    -- Runs in a row that have failed.
    failures    int NOT NULL DEFAULT 0,
    claim_token uuid,
    lease_until timestamptz,
    CHECK ((kind = 'webhooks') = (endpoint_id IS NOT NULL)),
    CHECK ((claim_token IS NULL) = (lease_until IS NULL))
);
INSERT INTO jobs (kind) VALUES ('prune');
"""

RETENTION = """
-- With this mark, one index lists the contents to erase and the histories to delete, and nothing that must stay.
ALTER TABLE outcomes ADD COLUMN content_pruned boolean NOT NULL DEFAULT false;
CREATE INDEX outcomes_finished ON outcomes (content_pruned, changed_at)
    WHERE state NOT IN ('queued', 'retrying', 'held');

-- Deleting a token checks the foreign key for children, which would otherwise read the whole table.
CREATE INDEX credentials_of_parent ON credentials (parent_id) WHERE parent_id IS NOT NULL;
CREATE INDEX meters_by_reset ON meters (resets_at);
"""


def upgrade() -> None:
    for statements in (WEBHOOKS, JOBS, RETENTION):
        op.execute(statements)
