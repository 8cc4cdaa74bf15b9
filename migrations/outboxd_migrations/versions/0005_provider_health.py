"""Circuit breakers, routes, pins with an identity, and leases that are reserved before they are started.

Workers of earlier releases know none of this, and must not send beside newer ones. Every statement with which they
poll or claim reads `sender_pauses`, so dropping that table stops them. Their API does not read it, and goes on.
"""

from alembic import op

revision = "0005"
down_revision = "0004"

BREAKERS = """
-- A breaker has a row from its first failure until an hour after its last.
CREATE TABLE breakers (
    id         int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    provider   text NOT NULL,
    -- Zero for the whole provider.
    account_id int NOT NULL,
    -- Empty for the whole account.
    sender     text NOT NULL,
    state      jsonb NOT NULL DEFAULT '{}',
    -- It is open or has just closed, so workers must know of it.
    active     boolean NOT NULL DEFAULT false,
    review_at  timestamptz NOT NULL DEFAULT now(),
    UNIQUE (provider, account_id, sender)
) WITH (fillfactor = 50, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 500);

INSERT INTO breakers (provider, account_id, sender, active, state)
SELECT name, 0, '', true, jsonb_build_object(
    'trouble', 'throttling', 'cause', coalesce(throttle_cause, ''), 'retry_at', extract(epoch FROM throttled_until),
    'opened_at', extract(epoch FROM now()), 'failed_at', extract(epoch FROM now())
)
FROM providers WHERE throttled_until > now();

DROP TABLE sender_pauses;
ALTER TABLE providers DROP COLUMN throttled_until, DROP COLUMN throttle_cause, ADD COLUMN resumed_at timestamptz;
ALTER TABLE workers ADD COLUMN holds_lock boolean NOT NULL DEFAULT false;
"""

OUTBOX = """
ALTER TABLE outbox
    -- Until its lease is started, a mail cannot reach the final dot. The default is for the leases that exist now.
    ADD COLUMN started boolean NOT NULL DEFAULT true,
    ADD COLUMN worker_id uuid,
    ADD COLUMN provider_identity text,
    ADD COLUMN pinned_identity text,
    -- The provider that an operator chose in a replay.
    ADD COLUMN via text COLLATE "C" NOT NULL DEFAULT '',
    ADD COLUMN failed_at timestamptz,
    ADD COLUMN failing_since timestamptz,
    ADD COLUMN strikes smallint NOT NULL DEFAULT 0;

UPDATE outbox SET status = 'ready', parked_by = NULL WHERE status = 'parked';
UPDATE outbox SET failed_at = now(), failing_since = now() WHERE deferrals > 0 OR unknowns > 0;

DROP INDEX outbox_ready, outbox_parked;
-- Within a priority, new mail goes before retries.
CREATE INDEX outbox_ready ON outbox (
    (CASE pinned_to WHEN '' THEN via ELSE pinned_to END), solo, account_id, priority, (failed_at IS NOT NULL), due_at
) WHERE status = 'ready';
CREATE INDEX outbox_parked ON outbox (parked_by, account_id, due_at) WHERE status = 'parked';
CREATE INDEX outbox_backing_off ON outbox (failed_at) WHERE status = 'waiting' AND failed_at IS NOT NULL;
CREATE INDEX outbox_retries ON outbox (account_id) WHERE failing_since IS NOT NULL;
"""

ROUTES = """
ALTER TABLE accounts ADD COLUMN route text[] NOT NULL DEFAULT '{}';
CREATE INDEX accounts_with_routes ON accounts (id) WHERE route <> '{}';
"""


def upgrade() -> None:
    # In the order in which the statements that accept and claim mail lock them, so that none deadlocks with us.
    op.execute("LOCK TABLE accounts, outbox")
    for statements in (BREAKERS, OUTBOX, ROUTES):
        op.execute(statements)
