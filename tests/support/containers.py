"""Postgres, Redis and Mailpit from testcontainers, for `--containers`. Run this module to pull their images.

The engine must publish ports on this machine's loopback, because the tests' proxies connect only there.
"""

import contextlib
import secrets
import smtplib
import sys

import httpx
import psycopg
import redis
from docker.errors import DockerException, ImageNotFound
from testcontainers.core.config import testcontainers_config
from testcontainers.core.container import DockerContainer
from testcontainers.core.docker_client import DockerClient

from outboxd_cli.local.ports import HOST, free_port
from outboxd_cli.local.postgres import LOCALE_OPTIONS, SUPERUSER
from tests.support.waiting import wait_until

START_SECONDS = 60
NOT_READY = (OSError, httpx.HTTPError, psycopg.OperationalError, redis.ConnectionError, redis.TimeoutError)


class Container:
    """Has the `start`, `stop` and `crash` of a local server. Each start makes a new container on the same ports."""

    IMAGE: str

    def __init__(self, ports, **options):
        """`ports` maps the container's ports to this machine's. Other keywords go to `DockerContainer`."""
        self._ports, self._options = ports, options
        self._container = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        """Returns once the server answers. Does nothing if it is running."""
        if self._container:
            return
        self._container = DockerContainer(self.IMAGE, **self._options)
        # `with_bind_ports` takes no address, and so publishes on every interface. `ports` goes to docker-py as it is.
        self._container.ports = {f"{inside}/tcp": (HOST, outside) for inside, outside in self._ports.items()}
        try:
            self._container.start()
            wait_until(self._is_ready, START_SECONDS)
        except BaseException:
            self.stop()
            raise

    def stop(self):
        """Kills and removes the container, with its data."""
        if self._container:
            self._container.stop()
            self._container = None

    crash = stop

    def _is_ready(self):
        # An open port proves nothing: the engine accepts connections before the server in the container does.
        with contextlib.suppress(*NOT_READY):
            self._probe()
            return True
        self._container.reload()
        if self._container.status == "exited":
            raise RuntimeError(f"{self.IMAGE} exited:\n{b''.join(self._container.get_logs()).decode(errors='replace')}")
        return False

    def _probe(self):
        """Makes one request, and raises one of NOT_READY if the server does not answer it."""
        raise NotImplementedError


class Postgres(Container):
    IMAGE = "postgres:18"

    def __init__(self, settings):
        self.port, password = free_port(), secrets.token_hex(12)
        self.url = f"postgresql://{SUPERUSER}:{password}@{HOST}:{self.port}/postgres"
        super().__init__(
            {5432: self.port},
            command=["postgres", *(f"--{name}={value}" for name, value in settings.items())],
            # The image's default locale sorts text differently from the local server's.
            env={"POSTGRES_PASSWORD": password, "POSTGRES_INITDB_ARGS": " ".join(LOCALE_OPTIONS)},
            shm_size="256m",  # Parallel queries can exhaust the default of 64 MB.
        )

    def _probe(self):
        psycopg.connect(self.url, connect_timeout=5).close()


class Redis(Container):
    IMAGE = "redis:8"

    def __init__(self):
        self.port = free_port()
        self.url = f"redis://{HOST}:{self.port}/0"
        super().__init__({6379: self.port})

    def _probe(self):
        with redis.Redis.from_url(self.url, socket_timeout=5) as client:
            client.ping()


class Mailpit(Container):
    IMAGE = "axllent/mailpit:v1.30"

    def __init__(self):
        self.port, self.smtp_host, self.smtp_port = free_port(), HOST, free_port()
        self.url = f"http://{HOST}:{self.port}"
        # A reverse lookup of the engine's gateway can delay each SMTP greeting by seconds.
        command = ["--disable-version-check", "--smtp-disable-rdns"]
        super().__init__({8025: self.port, 1025: self.smtp_port}, command=command)

    def _probe(self):
        httpx.get(f"{self.url}/readyz", trust_env=False).raise_for_status()
        smtplib.SMTP(self.smtp_host, self.smtp_port, "client.test", timeout=5).close()


IMAGES = (Postgres.IMAGE, Redis.IMAGE, Mailpit.IMAGE)


def pull_missing_images():
    """Includes Ryuk, which testcontainers starts so that a killed test run leaves no containers."""
    config, images = testcontainers_config, DockerClient().client.images
    for image in IMAGES if config.ryuk_disabled else (*IMAGES, config.ryuk_image):
        name = config.hub_image_name_prefix + image
        try:
            images.get(name)
        except ImageNotFound:
            print(f"Pulling {name}", file=sys.stderr)
            images.pull(name)


if __name__ == "__main__":
    try:
        pull_missing_images()
    except DockerException as error:
        sys.exit(f"--containers needs a Docker engine and its images. Start one, or leave the option out.\n{error}")
