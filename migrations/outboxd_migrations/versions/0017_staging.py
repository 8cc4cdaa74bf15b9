"""Each worker's `allow_recipients`, and an end to the workers and jobs of earlier versions.

Those would ignore streams' routes, newer kinds of suppression, `allow_recipients` and the limits on webhook addresses,
and would prune by outdated rules. Every statement with which they poll, claim mail or lease a job names one of the two
columns that are renamed here, so they stop. Their API names neither when it accepts mail.
"""

from alembic import op

revision = "0017"
down_revision = "0016"

STAGING = """
ALTER TABLE workers ADD COLUMN allow_recipients text[];
ALTER TABLE jobs RENAME claim_token TO lease_token;
-- This comes last, because its lock stops posts until we commit.
ALTER TABLE outbox RENAME worker_id TO leased_by;
"""


def upgrade() -> None:
    op.execute(STAGING)
