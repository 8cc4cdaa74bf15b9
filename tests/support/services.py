"""Fixtures for real Postgres, Redis and Mailpit. Each starts when a test first asks for it."""

import contextlib
import uuid
from types import SimpleNamespace
from urllib.parse import urlsplit

import httpx
import psycopg
import pytest
import redis

from outboxd_cli.local.mailpit import Mailpit
from outboxd_cli.local.ports import HOST, free_port
from outboxd_cli.local.postgres import Postgres
from outboxd_cli.local.valkey import Valkey
from tests.support.waiting import wait_until

POSTGRES_SETTINGS = {"fsync": "off", "max_connections": 300}


def pytest_addoption(parser):
    parser.addoption("--containers", action="store_true", help="take Postgres, Redis and Mailpit from testcontainers")


@contextlib.contextmanager
def new_database(server_url, template="template0"):
    """Yields the URL of a new database, and drops it afterwards."""
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(server_url, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
    try:
        yield urlsplit(server_url)._replace(path=f"/{name}").geturl()
    finally:
        with psycopg.connect(server_url, autocommit=True) as admin:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(scope="session")
def postgres_url(pytestconfig):
    """The server that tests share. A test that stops Postgres starts a `Postgres()` of its own."""
    if pytestconfig.getoption("containers"):
        from testcontainers.postgres import PostgresContainer

        options = " ".join(f"-c {name}={value}" for name, value in POSTGRES_SETTINGS.items())
        with PostgresContainer("postgres:18", driver=None).with_command(f"postgres {options}") as container:
            yield container.get_connection_url()
    else:
        with Postgres(settings=POSTGRES_SETTINGS) as server:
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


class RedisContainer:
    """Stands in for `Valkey`. The port is fixed, because Docker would pick a new one at each start."""

    def __init__(self):
        self.port = free_port()
        self.url = f"redis://{HOST}:{self.port}/0"
        self._running = contextlib.ExitStack()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        from testcontainers.core.container import DockerContainer

        self._running.enter_context(DockerContainer("redis:8").with_bind_ports(6379, (HOST, self.port)))
        wait_until(self._answers)

    def stop(self):
        self._running.close()

    crash = stop

    def _answers(self):
        with contextlib.suppress(redis.ConnectionError), redis.Redis.from_url(self.url) as client:
            return client.ping()


@pytest.fixture
def redis_server(pytestconfig):
    """The test's own server: numbered databases would share FLUSHALL and pub/sub."""
    with RedisContainer() if pytestconfig.getoption("containers") else Valkey() as server:
        yield server


@pytest.fixture
def redis_url(redis_server):
    return redis_server.url


@pytest.fixture(scope="session")
def mailpit_server(pytestconfig):
    if pytestconfig.getoption("containers"):
        from testcontainers.core.container import DockerContainer
        from testcontainers.core.wait_strategies import HttpWaitStrategy

        container = DockerContainer("axllent/mailpit:v1.30").with_exposed_ports(1025, 8025)
        with container.waiting_for(HttpWaitStrategy(8025, "/readyz")):
            host = container.get_container_host_ip()
            url = f"http://{host}:{container.get_exposed_port(8025)}"
            yield SimpleNamespace(url=url, smtp_host=host, smtp_port=int(container.get_exposed_port(1025)))
    else:
        with Mailpit() as server:
            yield server


@pytest.fixture
def mailpit(mailpit_server):
    """An empty inbox, with `smtp_host`, `smtp_port` and the `url` of its HTTP API."""
    httpx.delete(f"{mailpit_server.url}/api/v1/messages", trust_env=False).raise_for_status()
    return mailpit_server
