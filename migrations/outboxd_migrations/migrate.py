"""Brings a database's schema up to date."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from sqlalchemy import Connection

from outboxd.store.db import MIGRATION, Database, schema, transaction


def migrate(database_url: str, revision: str = schema.REVISION) -> None:
    """Upgrade to `revision`, unless the schema is there or ahead. It is safe beside other processes.

    Each revision commits by itself, so that one's table locks are not held through the next one's work.
    """
    with Database(database_url, prepared_statements=False) as database:
        while database.run(_upgrade_once, revision):
            pass


@transaction(MIGRATION)
def _upgrade_once(connection: Connection, revision: str) -> bool:
    schema.lock_for_migration(connection)
    if schema.current_revision(connection) >= revision:
        return False
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    command.upgrade(config, "+1")
    return True
