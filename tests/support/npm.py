"""The npm packages that tests use, each installed once into the user's cache."""

import fcntl
import subprocess

from outboxd_cli.local.packages import cache_folder

VERSIONS = {"nodemailer": "11.4.3", "oidc-provider": "9.16.1"}


def npm_folder(package):
    """A folder from which Node can import it."""
    folder = cache_folder() / f"{package}-{VERSIONS[package]}"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "package-lock.json").exists():
            options = ["--prefix", folder, "--ignore-scripts", "--no-audit", "--no-fund"]
            subprocess.run(["npm", "install", *options, f"{package}@{VERSIONS[package]}"], check=True)
    return folder
