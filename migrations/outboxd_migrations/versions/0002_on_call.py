"""What on-call needs: operators and their sessions, runs of bulk actions, and samples for charts."""

from alembic import op

revision = "0002"
down_revision = "0001"

TABLES = """
CREATE TABLE operators (
    id          int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name        text NOT NULL,
    role        text NOT NULL CHECK (role IN ('viewer', 'operator')),
    secret_hash bytea NOT NULL UNIQUE,
    created_at  timestamptz NOT NULL DEFAULT now(),
    revoked_at  timestamptz
);
CREATE UNIQUE INDEX operators_by_name ON operators (name) WHERE revoked_at IS NULL;

CREATE TABLE console_sessions (
    secret_hash bytea PRIMARY KEY,
    operator_id int NOT NULL REFERENCES operators,
    expires_at  timestamptz NOT NULL
);

-- One replay, cancel or resolve, of any number of messages.
CREATE TABLE runs (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    action       text NOT NULL CHECK (action IN ('replay', 'cancel', 'resolve')),
    actor        text NOT NULL,
    reason       text NOT NULL,
    selection    text NOT NULL,
    planned      int NOT NULL,
    started_at   timestamptz NOT NULL DEFAULT now(),
    active_at    timestamptz NOT NULL DEFAULT now(),
    finished_at  timestamptz,
    cancelled_at timestamptz,
    last_due_at  timestamptz,
    -- Counts: of messages changed, by risk; of those passed over under the lock, by reason.
    changed      jsonb NOT NULL DEFAULT '{}',
    passed_over  jsonb NOT NULL DEFAULT '{}'
);

-- Each message's latest replay.
CREATE TABLE replayed (
    message_id uuid PRIMARY KEY,
    run_id     bigint NOT NULL,
    due_at     timestamptz NOT NULL
);
CREATE INDEX replayed_by_run ON replayed (run_id);

CREATE TABLE samples (
    minute             timestamptz PRIMARY KEY,
    accepted           int NOT NULL,
    sent               int NOT NULL,
    deferred           int NOT NULL,
    refused            int NOT NULL,
    unavailable        int NOT NULL,
    unknown            int NOT NULL,
    -- The worst seen in that minute. Null if no admin process was there to look.
    oldest_due_seconds float8
);

-- The trail that people read: no accepts or providers' events, and one entry for a whole run.
CREATE INDEX audit_of_people ON audit (id) WHERE message_id IS NULL OR action = 'content.view';
"""


def upgrade() -> None:
    op.execute(TABLES)
