"""Counts the mail that waits because no usable provider on its route can carry it."""

from sqlalchemy import Connection, text

from outboxd.delivery.results import CauseCode
from outboxd.store.db import SEARCH, transaction

_WAITING = text(f"""
    SELECT name, stream, cause, count FROM (
        SELECT outbox.account_id, stream, cause, count(*) FROM outcomes JOIN outbox USING (message_id)
        WHERE state = 'retrying' AND cause_code = '{CauseCode.NO_CARRIER}' GROUP BY 1, 2, 3
    ) waiting JOIN accounts ON id = account_id
    ORDER BY count DESC
""")


@transaction(SEARCH)
def waiting(connection: Connection) -> list[tuple[str, str, str, int]]:
    """Return each account, stream and cause, with its number of messages."""
    return [(account, stream, cause, count) for account, stream, cause, count in connection.execute(_WAITING)]
