"""nodemailer, installed once by npm into the user's cache."""

import fcntl
import subprocess

from outboxd_cli.local.packages import cache_folder

VERSION = "11.4.3"


def nodemailer_folder():
    """A folder from which Node can import it."""
    folder = cache_folder() / f"nodemailer-{VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "package-lock.json").exists():
            options = ["--prefix", folder, "--ignore-scripts", "--no-audit", "--no-fund"]
            subprocess.run(["npm", "install", *options, f"nodemailer@{VERSION}"], check=True)
    return folder
