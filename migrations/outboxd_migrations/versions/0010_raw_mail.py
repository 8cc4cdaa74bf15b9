"""What a provider must support to carry a mail. A column with a constant default is added without a rewrite."""

from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    # The bits of outboxd.mail.content.Feature.
    op.execute("ALTER TABLE messages ADD COLUMN needs smallint NOT NULL DEFAULT 0")
