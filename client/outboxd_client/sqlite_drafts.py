"""Drafts in one SQLite file, which threads and processes may share."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from outboxd_client.drafts import Draft

BUSY_SECONDS = 10

SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS drafts (
    key TEXT PRIMARY KEY,
    created_at REAL NOT NULL,
    doubts INTEGER NOT NULL CHECK (doubts >= 0),
    body BLOB NOT NULL
);
"""

ADD_DOUBT = """
INSERT INTO drafts (key, created_at, doubts, body) VALUES (?, ?, 1, ?)
ON CONFLICT (key) DO UPDATE SET doubts = doubts + 1 WHERE body = excluded.body
RETURNING created_at
"""


class SqliteDrafts:
    """A draft store that survives a crash or power cut. The file holds mail content, so its mode is 0600."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).expanduser().absolute()
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Never open a file that exists: closing it would drop the locks that SQLite holds on it in this process.
        with suppress(FileExistsError):
            self._path.touch(mode=0o600, exist_ok=False)
        # Connect to fail early on a bad path, then close: a web server may fork, and a connection is not fork-safe.
        self._connect().close()
        self._path.chmod(0o600)
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None

    def add_doubt(self, draft: Draft) -> Draft | None:
        rows = self._execute(ADD_DOUBT, draft.key, draft.created_at, draft.body)
        return Draft(draft.key, draft.body, rows[0][0]) if rows else None

    def drop_doubt(self, key: str) -> bool:
        rows = self._execute("UPDATE drafts SET doubts = doubts - 1 WHERE key = ? AND doubts > 0 RETURNING doubts", key)
        return rows == [(0,)]

    def get(self, key: str) -> Draft | None:
        rows = self._execute("SELECT key, body, created_at FROM drafts WHERE key = ?", key)
        return Draft(*rows[0]) if rows else None

    def pending(self) -> list[str]:
        return [key for (key,) in self._execute("SELECT key FROM drafts ORDER BY created_at, rowid")]

    def discard(self, key: str) -> None:
        self._execute("DELETE FROM drafts WHERE key = ?", key)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._lock, self._connected() as connection:  # The connection commits, or rolls back after an error.
            connection.execute("BEGIN IMMEDIATE")
            yield

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
                self._connection = None

    def _execute(self, statement: str, *parameters: object) -> list[Any]:
        with self._lock:
            return self._connected().execute(statement, parameters).fetchall()

    def _connected(self) -> sqlite3.Connection:
        self._connection = self._connection or self._connect()
        return self._connection

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        give_up_at = time.monotonic() + BUSY_SECONDS
        while True:
            try:
                connection.executescript(SCHEMA)
                return connection
            except sqlite3.Error as error:
                # SQLite does not wait by itself when several processes switch a new file to WAL at once.
                if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > give_up_at:
                    connection.close()
                    raise
                time.sleep(0.01)
