"""What has become of the messages that a replay queued."""

from datetime import datetime

from msgspec import Struct
from sqlalchemy import Connection, text

from outboxd.store.db import SEARCH, transaction


class Progress(Struct):
    """Counts of a replay's messages by their present state. Those that a later replay took are in none."""

    waiting: int
    sent: int
    failed: int  # For all or some recipients.
    held: int
    cancelled: int
    expired: int
    last_due_at: datetime | None  # Of those that wait.


_PROGRESS = text("""
    SELECT count(*) FILTER (WHERE state IN ('queued', 'retrying')) AS waiting,
        count(*) FILTER (WHERE state = 'sent') AS sent,
        count(*) FILTER (WHERE state IN ('failed', 'partial')) AS failed,
        count(*) FILTER (WHERE state = 'held') AS held,
        count(*) FILTER (WHERE state = 'cancelled') AS cancelled,
        count(*) FILTER (WHERE state = 'expired') AS expired,
        max(o.due_at) AS last_due_at
    FROM replayed JOIN outcomes USING (message_id) LEFT JOIN outbox o USING (message_id) WHERE run_id = :id
""")

_WAITING = text("SELECT run_id, count(*) AS waiting FROM replayed JOIN outbox USING (message_id) GROUP BY run_id")


@transaction(SEARCH)
def of_run(connection: Connection, run_id: int) -> Progress:
    return Progress(**connection.execute(_PROGRESS, {"id": run_id}).one()._mapping)


@transaction(SEARCH)
def waiting_by_run(connection: Connection) -> dict[int, int]:
    return {row.run_id: row.waiting for row in connection.execute(_WAITING)}
