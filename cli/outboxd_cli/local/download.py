"""Installs conda-forge packages: python -m outboxd_cli.local.download PREFIX DOWNLOADS PACKAGE...

It runs as a separate process because rattler's threads panic when KeyboardInterrupt shuts Python down.
"""

import asyncio
import os
import signal
import sys
from pathlib import Path

import rattler

CHANNEL = "conda-forge"


async def install_and_exit(prefix: Path, downloads: Path, packages: list[str]) -> None:
    print(f"Fetching {', '.join(packages)} from {CHANNEL} into {prefix}. This happens once.", file=sys.stderr)
    gateway = rattler.Gateway(cache_dir=downloads / "index", show_progress=True)
    platform_features = rattler.VirtualPackage.detect()
    records = await rattler.solve([CHANNEL], packages, gateway=gateway, virtual_packages=platform_features)
    print(f"{len(records)} packages, {sum(record.size or 0 for record in records) / 1e6:.0f} MB.", file=sys.stderr)
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=True)
    sys.stderr.flush()
    os._exit(0)  # Skip Python's shutdown, during which rattler's threads can crash the process.


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        asyncio.run(install_and_exit(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
    except Exception as error:  # Rattler's errors share no base class.
        sys.exit(str(error))
