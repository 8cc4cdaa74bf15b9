"""Callers' own Message-IDs, the erasure of expired sensitive mail, and links in the replies already stored.

The first two are new tables, because building an index on `messages` would stop posts while it ran.
"""

from alembic import op

revision = "0009"
down_revision = "0008"

MESSAGE_IDS = """
-- Only for mail whose caller chose its Message-ID.
CREATE TABLE message_id_headers (
    message_id uuid PRIMARY KEY,
    -- Without angle brackets.
    header     text COLLATE "C" NOT NULL
);
CREATE INDEX message_id_headers_by_header ON message_id_headers (header);
"""

ERASURES = """
-- Sensitive mail that expires, and has left the outbox with its content.
CREATE TABLE erasures (
    message_id uuid PRIMARY KEY,
    due_at     timestamptz NOT NULL
);
CREATE INDEX erasures_due ON erasures (due_at);

INSERT INTO erasures (message_id, due_at)
SELECT id, expires_at FROM outcomes JOIN messages ON id = message_id
WHERE state IN ('held', 'failed', 'partial', 'cancelled')
    AND sensitive AND expires_at IS NOT NULL AND erased_at IS NULL;
"""

# Workers now remove a reply's quotes before they store it. A link in an older reply stays only if it is the relay's
# own, which shows when the content is still there and does not name the link's host.
LINK = r"""[^\s"\\]*://([^\s"\\/]*)[^\s"\\]*"""
QUOTED_LINKS = f"""
UPDATE attempts SET
    reply = regexp_replace(reply, '{LINK}', '[content]', 'g'),
    recipients = CAST(regexp_replace(CAST(recipients AS text), '{LINK}', '[content]', 'g') AS jsonb)
WHERE (reply LIKE '%://%' OR result <> 'sent' AND CAST(recipients AS text) LIKE '%://%') AND EXISTS (
    SELECT FROM regexp_matches(reply || ' ' || CAST(recipients AS text), '{LINK}', 'g') link
    WHERE NOT EXISTS (
        SELECT FROM contents WHERE message_id = attempts.message_id AND strpos(lower(document), lower(link[1])) = 0
    )
);
"""


def upgrade() -> None:
    for statements in (MESSAGE_IDS, ERASURES, QUOTED_LINKS):
        op.execute(statements)
