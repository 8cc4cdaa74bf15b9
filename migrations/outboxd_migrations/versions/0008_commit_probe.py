"""A row that any role may lock, to test whether the database can commit."""

from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.execute("CREATE TABLE commit_probe (id boolean PRIMARY KEY DEFAULT true CHECK (id))")
    op.execute("INSERT INTO commit_probe DEFAULT VALUES")
