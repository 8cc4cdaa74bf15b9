"""`--containers`, with the real testcontainers and a stand-in for the engine. No image is run."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from outboxd_cli.local.ports import HOST, free_port
from tests.support.docker_engine import CRASH_LOG, DockerEngine

ROOT = Path(__file__).parents[2]
USES_REDIS = "tests/local/test_servers.py::test_valkey_comes_back_empty_on_the_same_port"
USES_MAILPIT = "tests/local/test_servers.py::test_mailpit_shows_what_it_was_sent"
USES_POSTGRES = "tests/local/test_servers.py::test_the_shared_postgres_has_the_tests_settings"


@pytest.fixture
def engine(tmp_path):
    with DockerEngine(tmp_path) as running:
        yield running


def python(environment, *arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=100)


def run_with_containers(engine, *tests):
    options = ["--containers", "-p", "no:cacheprovider", "-W", "error::DeprecationWarning:tests.support.containers"]
    return python(engine.environment(), "-m", "pytest", *options, *tests)


def test_tests_pass_on_containers_that_are_published_on_loopback_and_removed(engine):
    done = run_with_containers(engine, USES_POSTGRES, USES_REDIS, USES_MAILPIT)

    assert done.returncode == 0, done.stdout + done.stderr
    ours = [request for request in engine.created.values() if "ryuk" not in request["Image"]]
    assert [request["Image"].partition(":")[0] for request in ours] == ["postgres", "redis", "redis", "axllent/mailpit"]
    bindings = [binding for request in ours for [binding] in request["HostConfig"]["PortBindings"].values()]
    assert [binding["HostIp"] for binding in bindings] == [HOST] * 5
    assert not engine.running


def test_a_container_that_exits_is_reported_with_its_log_and_removed(engine):
    engine.broken_images.add("redis:8")

    done = run_with_containers(engine, USES_REDIS)

    assert done.returncode == 1
    assert CRASH_LOG.decode() in done.stdout
    assert not engine.running


def test_the_images_that_compose_uses_are_pulled_unless_present(engine):
    engine.pulled.append("redis:8")

    done = python(engine.environment(), "-m", "tests.support.containers")

    assert done.returncode == 0, done.stderr
    *services, ryuk = engine.pulled
    assert sorted(services) == sorted(re.findall(r"image: (?!outboxd)(\S+)", (ROOT / "compose.yaml").read_text()))
    assert "ryuk" in ryuk


def test_without_an_engine_the_fix_is_named(engine):
    nobody_listens = {"DOCKER_HOST": f"tcp://{HOST}:{free_port()}"}
    done = python(engine.environment() | nobody_listens, "-m", "tests.support.containers")
    assert done.returncode == 1
    assert done.stderr.startswith("--containers needs a Docker engine")
