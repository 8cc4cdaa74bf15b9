import re
import uuid
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import psycopg
import pytest

from outboxd_migrations.migrate import migrate
from tests.deploy.as_role import execute
from tests.support.services import new_database

SCRIPT = (Path(__file__).parents[2] / "deploy/roles.sql").read_text()
ROLES = ("owner", "api", "worker", "admin")


@pytest.fixture
def roles(postgres_url):
    """A URL for each role. The owner is no superuser. Roles span a server, so these have a prefix of their own."""
    prefix = f"test_{uuid.uuid4().hex}"
    script = re.sub(r"outboxd_(?=api|worker|admin)", f"{prefix}_", SCRIPT)
    with psycopg.connect(postgres_url, autocommit=True) as superuser:
        try:
            with new_database(postgres_url) as url:
                parts = urlsplit(url)
                host = parts.netloc.rpartition("@")[2]
                urls = {role: parts._replace(netloc=f"{prefix}_{role}:secret@{host}").geturl() for role in ROLES}
                superuser.execute(f"CREATE ROLE {prefix}_owner LOGIN CREATEROLE PASSWORD 'secret'")
                superuser.execute(f"ALTER DATABASE {parts.path[1:]} OWNER TO {prefix}_owner")
                migrate(urls["owner"])
                execute(urls["owner"], script)
                for role in ROLES[1:]:
                    superuser.execute(f"ALTER ROLE {prefix}_{role} PASSWORD 'secret'")
                yield SimpleNamespace(script=script, **urls)
        finally:
            for role in reversed(ROLES):
                superuser.execute(f"DROP ROLE IF EXISTS {prefix}_{role}")
