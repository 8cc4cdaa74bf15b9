"""Programs from conda-forge, fetched once into a cache."""

import asyncio
import fcntl
import hashlib
import os
import shutil
import sys
from pathlib import Path

from outboxd_cli.local.errors import LocalStackError

CHANNEL = "conda-forge"
SERVICES = ("postgresql=18", "valkey-server", "mailpit")


def cache_folder() -> Path:
    if os.geteuid() == 0:
        return Path("/var/cache/outboxd")  # Postgres will run as another user, who cannot enter root's home.
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "outboxd"


def service_programs() -> Path:
    """The folder that holds `postgres`, `valkey-server` and `mailpit`."""
    return fetch(*SERVICES)


def fetch(*packages: str) -> Path:
    """Returns the folder that holds these packages' programs."""
    cache = cache_folder()
    prefix = cache / hashlib.sha256(" ".join(packages).encode()).hexdigest()[:12]
    complete = prefix / "complete"
    if complete.exists():
        return prefix / "bin"
    umask = os.umask(0o022)
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                shutil.rmtree(prefix, ignore_errors=True)  # What an interrupted fetch left.
                asyncio.run(_install(packages, prefix, cache / "downloads"))
                complete.touch()
    except OSError as error:
        raise LocalStackError(f"Cannot write to the cache {cache}: {error.strerror}.") from None
    finally:
        os.umask(umask)
    return prefix / "bin"


async def _install(packages: tuple[str, ...], prefix: Path, downloads: Path) -> None:
    try:
        import rattler
    except ModuleNotFoundError:
        raise LocalStackError(
            'Local services need the `local` extra. In a clone of outboxd, run: pip install ".[local]"'
        ) from None

    names = ", ".join(packages)
    print(f"Fetching {names} from {CHANNEL} into {prefix}. This happens once.", file=sys.stderr)
    try:
        records = await rattler.solve(
            [CHANNEL],
            packages,
            gateway=rattler.Gateway(cache_dir=downloads / "index", show_progress=True),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        print(f"{len(records)} packages, {sum(record.size or 0 for record in records) / 1e6:.0f} MB.", file=sys.stderr)
        await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=True)
    except Exception as error:  # Rattler's errors share no base class.
        raise LocalStackError(f"Cannot fetch {names} from {CHANNEL}: {error}") from None
