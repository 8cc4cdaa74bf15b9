"""Earlier versions of outboxd, taken from the repository's history and run with today's dependencies."""

import io
import os
import subprocess
import tarfile
from functools import cache
from pathlib import Path

FIRST_RELEASE = "7db27d1"  # 0.1.0, at revision 0003.
BEFORE_STREAMS = "4f4a718"  # At revision 0011.
PACKAGES = ("api", "cli", "migrations", "shared", "worker", "javascript")

_ROOT = Path(__file__).parents[2]
# CI runs the tests as root, in a checkout that belongs to another user.
_GIT = ["git", "-c", f"safe.directory={_ROOT}", "-C", _ROOT]


@cache
def has_history():
    """Return whether the commits are there. A shallow clone or a source archive lacks them."""
    return subprocess.run([*_GIT, "cat-file", "-e", FIRST_RELEASE], capture_output=True).returncode == 0


def unpack(commit, folder):
    """Write a commit's files to the folder, and return the PYTHONPATH that runs them."""
    archive = subprocess.run([*_GIT, "archive", commit], capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return os.pathsep.join(str(folder / package) for package in PACKAGES)
