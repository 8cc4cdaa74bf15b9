"""The folder in which `outboxd dev` keeps its data."""

import contextlib
import fcntl
import json
import shlex
import sysconfig
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from outboxd_cli.local.errors import LocalStackError
from outboxd_cli.local.ports import free_port

# Postgres and Valkey avoid their standard ports. "smtp" is the inbox's, and "submission" is outboxd's own.
USUAL_PORTS = {
    "api": 8000,
    "submission": 2525,
    "admin": 8001,
    "inbox": 8025,
    "smtp": 1025,
    "postgres": 15432,
    "valkey": 16379,
}


@contextlib.contextmanager
def locked_state_folder() -> Iterator[Path]:
    folder = Path(".outboxd").absolute()
    try:
        folder.mkdir(0o711, exist_ok=True)  # Postgres may run as another user.
        (folder / ".gitignore").write_text("*\n")
        lock = (folder / "lock").open("w")
    except OSError as error:
        raise LocalStackError(f"Cannot keep data in {folder}: {error.strerror}. Run from another folder.") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise LocalStackError("`outboxd dev` is already running in this folder. Stop that one first.") from None
        yield folder


def remembered_ports(folder: Path) -> dict[str, int]:
    """Returns each service's port: that of the last run, at first its usual one, or any free one if that is busy."""
    file = folder / "ports.json"
    try:
        preferred = USUAL_PORTS | (json.loads(file.read_bytes()) if file.exists() else {})
        ports = {name: free_port(preferred[name]) for name in USUAL_PORTS}
    except (ValueError, TypeError, OverflowError):
        raise LocalStackError(f"{file} must be a JSON object of port numbers. Correct it or delete it.") from None
    file.write_text(json.dumps(ports, indent=2) + "\n")
    return ports


def save_secret(path: Path, secret: str) -> None:
    """Writes the secret atomically, to a file that only its owner can read."""
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
        file.write(secret)
    Path(file.name).replace(path)


def save_shell_variables(folder: Path, variables: Mapping[str, str]) -> Path:
    """Writes a script that sets these variables in a shell, and lets it find the `outboxd` command."""
    lines = [f"export {name}={shlex.quote(value)}\n" for name, value in variables.items()]
    # Last in PATH, so that the shell keeps its own Python.
    lines.append(f'export PATH="$PATH":{shlex.quote(sysconfig.get_path("scripts"))}\n')
    save_secret(folder / "env", "".join(lines))
    return folder / "env"
