"""Programs from conda-forge, fetched once into a cache."""

import fcntl
import hashlib
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

from outboxd_cli.local.errors import LocalStackError

SERVICES = ("postgresql=18", "valkey-server", "mailpit")


def cache_folder() -> Path:
    if os.geteuid() == 0:
        return Path("/var/cache/outboxd")  # Postgres will run as another user, who cannot enter root's home.
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "outboxd"


def service_programs() -> Path:
    """Returns the folder that holds `postgres`, `valkey-server` and `mailpit`, fetching them if needed."""
    return fetch(*SERVICES)


def fetch(*packages: str) -> Path:
    """Installs the packages unless they are cached, and returns the folder of their programs."""
    cache = cache_folder()
    prefix = cache / hashlib.sha256(" ".join(packages).encode()).hexdigest()[:12]
    complete = prefix / "complete"
    if complete.exists():
        return prefix / "bin"
    umask = os.umask(0o022)  # Postgres may run as another user.
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                shutil.rmtree(prefix, ignore_errors=True)  # An interrupted fetch may have left files.
                _download(packages, prefix, lock.fileno())
                complete.touch()
    except OSError as error:
        raise LocalStackError(f"Cannot write to the cache {cache}: {error.strerror}.") from None
    finally:
        os.umask(umask)
    return prefix / "bin"


def _download(packages: tuple[str, ...], prefix: Path, lock: int) -> None:
    if not importlib.util.find_spec("rattler"):
        raise LocalStackError('Local services need the `local` extra. In a clone of outboxd: pip install ".[local]"')
    command = [sys.executable, "-P", "-m", "outboxd_cli.local.download", str(prefix), str(prefix.parent / "downloads")]
    # The child inherits the lock, so the prefix stays locked if this process dies first.
    if status := subprocess.run([*command, *packages], pass_fds=[lock]).returncode:
        raise LocalStackError(f"Could not fetch {', '.join(packages)}: the download ended with status {status}.")
