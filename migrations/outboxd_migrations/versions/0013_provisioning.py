"""The admin role, viewers of some accounts, limits on keys, and names for keys and webhook endpoints."""

from alembic import op

revision = "0013"
down_revision = "0012"

OPERATORS = """
ALTER TABLE operators
    DROP CONSTRAINT operators_role_check,
    ADD CONSTRAINT operators_role_check CHECK (role IN ('viewer', 'operator', 'admin')),
    -- The names of the only accounts that a viewer may see. Null for all.
    ADD COLUMN accounts text[] CHECK (accounts IS NULL OR role = 'viewer');
"""

ENDPOINTS = """
ALTER TABLE webhook_endpoints
    ADD COLUMN name text,
    -- Set once its URL has come over HTTP. It may then reach only public addresses.
    ADD COLUMN public_only boolean NOT NULL DEFAULT false;
CREATE UNIQUE INDEX webhook_endpoints_by_name ON webhook_endpoints (account_id, name) WHERE state <> 'removed';
"""

# Every row meets the new check, because the old one was stricter. NOT VALID spares a scan while posts wait.
KEYS = """
ALTER TABLE credentials
    ADD COLUMN name text,
    ADD COLUMN send_only boolean NOT NULL DEFAULT false,
    DROP CONSTRAINT credentials_check,
    ADD CONSTRAINT tokens_expire CHECK (parent_id IS NULL OR expires_at IS NOT NULL) NOT VALID;
CREATE INDEX credentials_keys ON credentials (scope_id) WHERE parent_id IS NULL;
"""


def upgrade() -> None:
    for statements in (OPERATORS, ENDPOINTS, KEYS):
        op.execute(statements)
