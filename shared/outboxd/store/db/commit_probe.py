"""Tests whether the database can commit, by committing."""

from sqlalchemy import Connection, text

from outboxd.store.db.modes import PROBE, transaction

# A row lock is written to the WAL, so its commit waits for the disk and the standby. It blocks no other probe.
_WRITE = text("SELECT FROM commit_probe FOR KEY SHARE")
# On a full disk, a write still succeeds if its page has room. This spills about 400 kB to a new temporary file.
# A role with a temp_file_limit below 1 MB may not do that.
_TAKE_DISK_SPACE = text("""
    SELECT count(*) FROM generate_series(1, 30000)
    WHERE pg_size_bytes(current_setting('temp_file_limit')) NOT BETWEEN 0 AND 1048575
""")


@transaction(PROBE)
def probe(connection: Connection) -> None:
    """`database.run(probe)` raises CannotCommit, with the cause and the fix, unless a write is durable within 2 s."""
    connection.execute(_WRITE)
    connection.execute(_TAKE_DISK_SPACE)
