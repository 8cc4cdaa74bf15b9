"""Accounts, receipts, messages, the outbox and its history.

Tables written for every message have no foreign keys: each check would cost a row lock on the hot path, and one
statement writes or removes a message's rows together.
"""

from alembic import op

revision = "0001"
down_revision = None

CALLERS = """
CREATE TABLE accounts (
    id              int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name            text NOT NULL UNIQUE,
    -- Part of every notification ID, so that two installations sharing a provider never collide.
    namespace       uuid NOT NULL DEFAULT gen_random_uuid(),
    sender          text NOT NULL,
    allowed_senders text[] NOT NULL DEFAULT '{}',
    notify          text[] NOT NULL DEFAULT '{}',
    cors_origins    text[] NOT NULL DEFAULT '{}',
    if_unsure       text CHECK (if_unsure IN ('resend', 'hold')),
    daily_quota     int CHECK (daily_quota > 0),
    paused_at       timestamptz,
    pause_reason    text,
    created_at      timestamptz NOT NULL DEFAULT now(),
    CHECK ((paused_at IS NULL) = (pause_reason IS NULL))
);

CREATE TABLE scopes (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    account_id int NOT NULL REFERENCES accounts,
    client     text NOT NULL,
    user_name  text NOT NULL DEFAULT '',
    UNIQUE (account_id, client, user_name)
);

-- API keys, and the browser tokens minted from them.
CREATE TABLE credentials (
    id          uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    secret_hash bytea NOT NULL UNIQUE,
    scope_id    bigint NOT NULL REFERENCES scopes,
    parent_id   uuid REFERENCES credentials,
    reply_to    text,
    created_at  timestamptz NOT NULL DEFAULT now(),
    expires_at  timestamptz,
    revoked_at  timestamptz,
    CHECK ((parent_id IS NULL) = (expires_at IS NULL))
);
CREATE INDEX credentials_expiring ON credentials (expires_at) WHERE expires_at IS NOT NULL;

CREATE TABLE meters (
    name      text PRIMARY KEY,
    used      int NOT NULL,
    resets_at timestamptz NOT NULL
);
"""

ACCEPTED = """
CREATE TABLE receipts (
    scope_id    bigint NOT NULL,
    message_id  uuid NOT NULL,
    accepted_at timestamptz NOT NULL,
    expires_at  timestamptz NOT NULL,
    key         text COLLATE "C" NOT NULL,
    -- A version byte, then the digest. A tombstone has none.
    fingerprint bytea,
    PRIMARY KEY (key, scope_id)
);
CREATE INDEX receipts_expiring ON receipts (expires_at) WHERE fingerprint IS NOT NULL;

-- What was asked for. Only erasure changes it.
CREATE TABLE messages (
    id              uuid PRIMARY KEY,
    notification_id uuid NOT NULL UNIQUE,
    scope_id        bigint NOT NULL,
    accepted_at     timestamptz NOT NULL,
    send_at         timestamptz,
    expires_at      timestamptz,
    erased_at       timestamptz,
    account_id      int NOT NULL,
    size            int NOT NULL,
    priority        smallint NOT NULL CHECK (priority BETWEEN 0 AND 2),
    sensitive       boolean NOT NULL,
    if_unsure       text CHECK (if_unsure IN ('resend', 'hold')),
    key             text NOT NULL,
    sender          text NOT NULL,
    addresses       text[] NOT NULL,
    metadata        jsonb
);
-- Every row meets the condition. It keeps the planner from reading this whole index to find one ID.
CREATE INDEX messages_of_scope ON messages (scope_id, id) WHERE scope_id > 0;
CREATE INDEX messages_by_time ON messages (accepted_at);

CREATE TABLE contents (
    message_id uuid PRIMARY KEY,
    -- JSON that Postgres never needs to read.
    document   text COMPRESSION lz4 NOT NULL
);

CREATE TABLE audit (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at         timestamptz NOT NULL DEFAULT now(),
    message_id uuid,
    actor      text NOT NULL,
    action     text NOT NULL,
    reason     text,
    detail     jsonb
);
CREATE INDEX audit_of_message ON audit (message_id) WHERE message_id IS NOT NULL;
"""

DELIVERY = """
-- Unfinished messages only. Each status has its own index, so a claim never steps over rows that it cannot take.
CREATE TABLE outbox (
    message_id        uuid PRIMARY KEY,
    due_at            timestamptz NOT NULL,
    account_id        int NOT NULL,
    size              int NOT NULL,
    priority          smallint NOT NULL,
    recipient_count   smallint NOT NULL,
    status            text NOT NULL CHECK (status IN ('waiting', 'ready', 'leased', 'parked')),
    -- When the row must be judged again even if nobody can send it: it expires, or its dedupe window ends.
    review_at         timestamptz,

    deferrals         int NOT NULL DEFAULT 0,
    first_deferred_at timestamptz,
    unknowns          int NOT NULL DEFAULT 0,
    lapses            int NOT NULL DEFAULT 0,
    solo              boolean NOT NULL DEFAULT false,
    pinned_to         text COLLATE "C" NOT NULL DEFAULT '',
    pinned_until      timestamptz,
    parked_by         int,

    claim_token       uuid,
    provider          text,
    dedupe_seconds    float8,
    claimed_at        timestamptz,
    lease_until       timestamptz,
    -- Someone else changed the outcome during this lease, so the holder's copy is stale.
    overtaken         boolean NOT NULL DEFAULT false,

    CONSTRAINT leased_rows_have_a_claim CHECK (
        num_nonnulls(claim_token, provider, claimed_at, lease_until) = CASE status WHEN 'leased' THEN 4 ELSE 0 END
    ),
    CONSTRAINT parked_rows_have_a_pause CHECK (status <> 'parked' OR parked_by IS NOT NULL),
    CONSTRAINT pins_end CHECK ((pinned_to = '') = (pinned_until IS NULL))
) WITH (
    -- Every row dies twice, so vacuum by count and at full speed, whatever the backlog's size.
    autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 2000,
    autovacuum_vacuum_cost_delay = 0,
    vacuum_index_cleanup = on,
    -- Truncating takes an exclusive lock, which would stall accepts and claims.
    vacuum_truncate = off
);
CREATE INDEX outbox_ready ON outbox (pinned_to, solo, account_id, priority, due_at) WHERE status = 'ready';
CREATE INDEX outbox_waiting ON outbox (due_at) WHERE status = 'waiting';
CREATE INDEX outbox_leased ON outbox (lease_until) WHERE status = 'leased';
CREATE INDEX outbox_parked ON outbox (parked_by, due_at) WHERE status = 'parked';
CREATE INDEX outbox_to_review ON outbox (review_at) WHERE review_at IS NOT NULL;

-- What has become of a message. It has no row here until something does.
CREATE TABLE outcomes (
    message_id   uuid PRIMARY KEY,
    changed_at   timestamptz NOT NULL,
    state        text NOT NULL CHECK (
        state IN ('queued', 'retrying', 'held', 'sent', 'partial', 'failed', 'cancelled', 'expired')
    ),
    cause        text,
    provider     text,
    cancelled_by text CHECK (cancelled_by IN ('sender', 'operator')),
    recipients   jsonb NOT NULL,
    -- When each dedupe key was first used at each provider.
    first_claims jsonb
);
CREATE INDEX outcomes_not_sent ON outcomes (state, message_id) WHERE state <> 'sent';

CREATE TABLE attempts (
    message_id          uuid NOT NULL,
    claim_token         uuid NOT NULL,
    claimed_at          timestamptz NOT NULL,
    finished_at         timestamptz NOT NULL,
    duration_ms         int,
    -- A lapse and the late word of the same claim are two entries.
    lapsed              boolean NOT NULL,
    provider            text NOT NULL,
    result              text NOT NULL CHECK (result IN ('sent', 'deferred', 'refused', 'unavailable', 'unknown')),
    reply               text NOT NULL,
    provider_message_id text COLLATE "C",
    recipients          jsonb NOT NULL,
    PRIMARY KEY (message_id, claim_token, lapsed)
);
CREATE INDEX attempts_by_time ON attempts (finished_at);
CREATE INDEX attempts_by_provider_id ON attempts (provider_message_id) WHERE provider_message_id IS NOT NULL;

CREATE TABLE suppressions (
    account_id int NOT NULL REFERENCES accounts,
    address    text NOT NULL,
    cause      text NOT NULL,
    message_id uuid,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (account_id, address)
);
"""

FLEET = """
CREATE TABLE providers (
    name            text PRIMARY KEY,
    paused_at       timestamptz,
    pause_reason    text,
    throttled_until timestamptz,
    throttle_cause  text,
    -- Under a rate limit, the first moment that no worker has reserved.
    next_slot       timestamptz NOT NULL DEFAULT now(),
    CHECK ((paused_at IS NULL) = (pause_reason IS NULL))
);

CREATE TABLE sender_pauses (
    id         int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    provider   text NOT NULL,
    account_id int NOT NULL REFERENCES accounts,
    sender     text NOT NULL,
    cause      text NOT NULL,
    paused_at  timestamptz NOT NULL DEFAULT now(),
    probes     int NOT NULL DEFAULT 0,
    probed_at  timestamptz NOT NULL DEFAULT now(),
    lifted_at  timestamptz
);
CREATE UNIQUE INDEX sender_pauses_in_force ON sender_pauses (account_id, sender, provider) WHERE lifted_at IS NULL;

CREATE TABLE workers (
    id         uuid PRIMARY KEY,
    name       text NOT NULL,
    version    text NOT NULL,
    started_at timestamptz NOT NULL DEFAULT now(),
    seen_at    timestamptz NOT NULL DEFAULT now(),
    draining   boolean NOT NULL,
    leased     int NOT NULL,
    providers  jsonb NOT NULL
);
"""


def upgrade() -> None:
    for tables in (CALLERS, ACCEPTED, DELIVERY, FLEET):
        op.execute(tables)
