"""The mail that waits after a failure: for its backoff to end, or, if it is parked, for a breaker to close."""

from sqlalchemy import Connection, text

from outboxd.store.db import ONE_STATEMENT, transaction

MAX_ROWS_PER_STEP = 2000

_WAKE = text(f"""
    UPDATE outbox SET status = 'ready', due_at = least(due_at, now()) WHERE message_id = ANY(ARRAY(
        SELECT message_id FROM outbox
        WHERE status = 'waiting' AND failed_at BETWEEN to_timestamp(:since) AND to_timestamp(:until)
            AND :account_id IN (0, account_id)
        LIMIT {MAX_ROWS_PER_STEP} FOR UPDATE SKIP LOCKED
    ))
""")

_UNPARK = text("""
    UPDATE outbox SET status = 'ready', parked_by = NULL WHERE message_id = ANY(ARRAY(
        SELECT message_id FROM outbox
        WHERE status = 'parked' AND parked_by = :breaker_id AND account_id = :account_id AND stream = :stream
        ORDER BY due_at LIMIT :limit FOR UPDATE SKIP LOCKED
    ))
""")

_COUNT = text("""
    SELECT count(*) FROM (SELECT FROM outbox WHERE account_id = :id AND failing_since IS NOT NULL LIMIT :limit) retries
""")


def wake(connection: Connection, account_id: int, since: float, until: float) -> int:
    """Make ready the retries that failed between these times, of one account or (with 0) of all. Return how many."""
    span = {"since": since - 0.001, "until": until + 0.001}  # Postgres rounds times to microseconds.
    return connection.execute(_WAKE, span | {"account_id": account_id}).rowcount


@transaction(ONE_STATEMENT)
def unpark(connection: Connection, breaker_id: int, account_id: int, stream: str, limit: int) -> int:
    """Make ready the mail that has been parked the longest, and return how many rows that was."""
    group = {"breaker_id": breaker_id, "account_id": account_id, "stream": stream}
    return connection.execute(_UNPARK, group | {"limit": limit}).rowcount


def count(connection: Connection, account_id: int, limit: int) -> int:
    """Return how many of an account's mails have failed and are still to be sent, up to `limit`."""
    return int(connection.execute(_COUNT, {"id": account_id, "limit": limit}).scalar_one())
