"""The sample source of `outboxd dev`: a table in the local Postgres, as an application would have in its own."""

import json
import shlex

import psycopg

from outboxd.config.sources import DEFAULT_TABLE
from outboxd.store.sources import ddl
from outboxd_cli.local.deployment import Deployment
from outboxd_cli.local.keys import RECIPIENT
from outboxd_cli.local.packages import service_programs


def add(deployment: Deployment, database_url: str, account: str) -> None:
    """Creates the table, and makes it a source of the processes that start afterwards."""
    with psycopg.connect(database_url) as connection:
        connection.execute(ddl.create_table(DEFAULT_TABLE))
    source = {"DATABASE_URL": database_url, "ACCOUNT": account}
    deployment.environment |= {f"OUTBOXD_SOURCES__SAMPLE__{name}": value for name, value in source.items()}


def line_to_paste(database_url: str) -> str:
    message = json.dumps({"to": RECIPIENT, "subject": "Your order", "text": "Sent with an INSERT."})
    insert = f"INSERT INTO {DEFAULT_TABLE} (key, message) VALUES ($$order:1042$$, $${message}$$)"
    return shlex.join([str(service_programs() / "psql"), database_url, "-c", insert])
