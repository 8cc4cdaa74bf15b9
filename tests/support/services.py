"""Fixtures for real Postgres, Redis and Mailpit. Each starts when a test first asks for it."""

import contextlib
import importlib
import uuid
from types import SimpleNamespace
from urllib.parse import urlsplit

import httpx
import psycopg
import pytest

from outboxd_cli.local.mailpit import Mailpit
from outboxd_cli.local.postgres import Postgres
from outboxd_cli.local.valkey import Valkey

POSTGRES_SETTINGS = {"fsync": "off", "max_connections": 300}


def pytest_addoption(parser):
    parser.addoption("--containers", action="store_true", help="take Postgres, Redis and Mailpit from testcontainers")


@contextlib.contextmanager
def new_database(server_url, template="template0"):
    """Yields the URL of a new database, and drops it afterwards."""
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(server_url, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name} STRATEGY file_copy TEMPLATE {template}")
        try:
            yield urlsplit(server_url)._replace(path=f"/{name}").geturl()
        finally:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(scope="session")
def servers(pytestconfig):
    """The classes that the fixtures start: `Postgres`, `Redis` and `Mailpit`, local or in containers."""
    if pytestconfig.getoption("containers"):
        return importlib.import_module("tests.support.containers")
    return SimpleNamespace(Postgres=Postgres, Redis=Valkey, Mailpit=Mailpit)


@pytest.fixture(scope="session")
def postgres_url(servers):
    """The server that tests share. A test that stops Postgres starts a local `Postgres()` of its own."""
    with servers.Postgres(settings=POSTGRES_SETTINGS) as server:
        yield server.url


@pytest.fixture(scope="session")
def migrated_template(postgres_url):
    """The name of a database to clone."""
    from outboxd_migrations.migrate import migrate

    with new_database(postgres_url) as url:
        migrate(url)
        yield urlsplit(url).path.removeprefix("/")


@pytest.fixture
def empty_database_url(postgres_url):
    with new_database(postgres_url) as url:
        yield url


@pytest.fixture
def database_url(postgres_url, migrated_template):
    with new_database(postgres_url, migrated_template) as url:
        yield url


@pytest.fixture
def redis_server(servers):
    """The test's own server: numbered databases would share FLUSHALL and pub/sub."""
    with servers.Redis() as server:
        yield server


@pytest.fixture
def redis_url(redis_server):
    return redis_server.url


@pytest.fixture(scope="session")
def mailpit_server(servers):
    with servers.Mailpit() as server:
        yield server


@pytest.fixture
def mailpit(mailpit_server):
    """An empty inbox, with `smtp_host`, `smtp_port` and the `url` of its HTTP API."""
    httpx.delete(f"{mailpit_server.url}/api/v1/messages", trust_env=False).raise_for_status()
    return mailpit_server
