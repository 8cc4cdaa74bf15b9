"""OAuth clients, and the console sessions of people who signed in through an issuer."""

from alembic import op

revision = "0016"
down_revision = "0015"

CLIENTS = """
-- A client posts under a credential that no secret opens, and its users under children of that credential.
ALTER TABLE credentials ADD COLUMN oauth_client text;

CREATE TABLE oauth_clients (
    client_id     text PRIMARY KEY,
    -- The `sub` of the client's own tokens. A token with any other is a user's.
    subject       text NOT NULL,
    credential_id uuid NOT NULL UNIQUE REFERENCES credentials ON DELETE CASCADE
);
"""

SESSIONS = """
CREATE TABLE sso_sessions (
    secret_hash bytea PRIMARY KEY,
    subject     text NOT NULL,
    name        text NOT NULL,
    -- Those of the person's groups that the settings named. Each request turns them into a role.
    groups      text[] NOT NULL,
    created_at  timestamptz NOT NULL DEFAULT now(),
    expires_at  timestamptz NOT NULL
);
"""


def upgrade() -> None:
    op.execute(CLIENTS)
    op.execute(SESSIONS)
