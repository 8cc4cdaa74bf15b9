"""The folder in which `outboxd dev` keeps its data."""

import contextlib
import fcntl
import tempfile
from collections.abc import Iterator
from pathlib import Path

from outboxd_cli.local.errors import LocalStackError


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


def save_secret(path: Path, secret: str) -> None:
    """Writes the secret atomically, to a file that only its owner can read."""
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
        file.write(secret)
    Path(file.name).replace(path)
