"""The sample source of `outboxd dev`: a table in the local Postgres, as an application would have in its own."""

import psycopg

from outboxd.config.sources import DEFAULT_TABLE
from outboxd.store.sources import ddl
from outboxd_cli.local.deployment import Deployment


def add(deployment: Deployment, database_url: str, account: str) -> None:
    """Creates the table, and makes it a source of the processes that start afterwards."""
    with psycopg.connect(database_url) as connection:
        connection.execute(ddl.create_table(DEFAULT_TABLE))
    source = {"DATABASE_URL": database_url, "ACCOUNT": account}
    deployment.environment |= {f"OUTBOXD_SOURCES__SAMPLE__{name}": value for name, value in source.items()}
