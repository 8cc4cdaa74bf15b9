"""Fetching programs, with a stand-in for rattler."""

import os

import pytest

from outboxd_cli.local import packages
from outboxd_cli.local.errors import LocalStackError

RATTLER_THAT_CRASHES_AT_EXIT = """
import atexit, os, signal
from unittest.mock import Mock

Gateway = VirtualPackage = Mock()

async def solve(channels, packages, **_):
    if packages == ["missing"]:
        raise Exception("No candidates were found")
    return []

async def install(records, prefix, **_):
    (prefix / "bin").mkdir(parents=True)
    atexit.register(os.kill, os.getpid(), signal.SIGKILL)
"""


@pytest.fixture(autouse=True)
def rattler(tmp_path, monkeypatch):
    (tmp_path / "rattler.py").write_text(RATTLER_THAT_CRASHES_AT_EXIT)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(packages, "cache_folder", lambda: tmp_path / "cache")


def test_a_finished_install_succeeds_though_rattler_would_crash_at_exit():
    assert packages.fetch("present").is_dir()


def test_a_failed_install_gives_its_reason_and_status(capfd):
    with pytest.raises(LocalStackError, match=r"Could not fetch missing.*status 1"):
        packages.fetch("missing")
    assert "No candidates were found" in capfd.readouterr().err
