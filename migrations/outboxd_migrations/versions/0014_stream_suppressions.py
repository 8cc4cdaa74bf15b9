"""Suppressions for one stream, the hashes of erased addresses, and the webhook for an unsubscribe.

Earlier releases insert with a bare ON CONFLICT DO NOTHING, so they work with the wider key.
"""

from alembic import op

revision = "0014"
down_revision = "0013"

SUPPRESSIONS = """
-- Empty if the entry stops all of the account's mail.
ALTER TABLE suppressions ADD COLUMN stream text NOT NULL DEFAULT '';
CREATE UNIQUE INDEX suppressions_by_stream ON suppressions (account_id, address, stream);
ALTER TABLE suppressions DROP CONSTRAINT suppressions_pkey,
    ADD CONSTRAINT suppressions_pkey PRIMARY KEY USING INDEX suppressions_by_stream;

-- A later suppression of such an address is stored under the hash.
CREATE TABLE erased_addresses (
    hash       text NOT NULL,
    -- Null for every account.
    account_id int REFERENCES accounts ON DELETE CASCADE
);
CREATE UNIQUE INDEX erased_addresses_by_hash ON erased_addresses (hash, coalesce(account_id, 0));
"""

WEBHOOKS = """
-- An endpoint that asked for every type gets the new one too.
UPDATE webhook_endpoints SET types = types || CAST('unsubscribed' AS text)
WHERE types @> '{sent,failed,held,expired,delivered,bounced,complained}';
"""


def upgrade() -> None:
    op.execute(SUPPRESSIONS)
    op.execute(WEBHOOKS)
