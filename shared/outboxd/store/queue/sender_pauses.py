"""Senders that a provider keeps refusing. Their mail is parked, and one mail at a time probes the provider."""

from typing import NamedTuple

from sqlalchemy import Connection, text

from outboxd.delivery.backoff import Backoff


class SenderAt(NamedTuple):
    provider: str
    account_id: int
    sender: str


_PAUSE = text("""
    INSERT INTO sender_pauses (provider, account_id, sender, cause) VALUES (:provider, :account_id, :sender, :cause)
    ON CONFLICT (account_id, sender, provider) WHERE lifted_at IS NULL DO UPDATE SET cause = excluded.cause
    RETURNING id
""")

_PAUSES = text("""
    SELECT id, lifted_at IS NOT NULL AS lifted, probes, CAST(extract(epoch FROM now() - probed_at) AS float8) AS waited
    FROM sender_pauses ORDER BY id FOR UPDATE SKIP LOCKED
""")

_UNPARK = text("""
    UPDATE outbox SET status = 'ready' WHERE message_id = ANY(ARRAY(
        SELECT message_id FROM outbox WHERE status = 'parked' AND parked_by = :id
        ORDER BY due_at LIMIT :most FOR UPDATE SKIP LOCKED
    ))
""")

# Every other probe is the newest mail, and the rest are drawn by chance, so that bad mail cannot hide good mail.
_UNPARK_A_PROBE = text("""
    UPDATE outbox SET status = 'ready' WHERE status = 'parked' AND message_id = (
        SELECT message_id FROM (
            SELECT message_id FROM outbox WHERE status = 'parked' AND parked_by = :id ORDER BY due_at DESC LIMIT :among
        ) newest ORDER BY random() LIMIT 1
    )
""")

# A worker that has not heard of the lift may still park mail, so a lifted pause is kept for a while.
_FORGET = text("""
    DELETE FROM sender_pauses WHERE id = :id AND lifted_at < now() - interval '10 minutes'
        AND NOT EXISTS (SELECT FROM outbox WHERE status = 'parked' AND parked_by = :id)
""")


def pause(connection: Connection, who: SenderAt, cause: str) -> int:
    pause_id: int = connection.execute(_PAUSE, who._asdict() | {"cause": cause}).scalar_one()
    return pause_id


def lift(connection: Connection, pause_id: int) -> None:
    statement = text("UPDATE sender_pauses SET lifted_at = now() WHERE id = :id AND lifted_at IS NULL")
    connection.execute(statement, {"id": pause_id})


def release_probes(connection: Connection, probing: Backoff, max_rows: int) -> int:
    """Sends out the probes that are due, and frees the mail of lifted pauses. Returns how many rows became ready."""
    freed = 0
    for pause_id, lifted, probes, waited in connection.execute(_PAUSES).all():
        if lifted:
            freed += connection.execute(_UNPARK, {"id": pause_id, "most": max_rows}).rowcount
            connection.execute(_FORGET, {"id": pause_id})
        elif waited >= probing.ceiling(probes + 1):
            among = 1000 if probes % 2 else 1
            if connection.execute(_UNPARK_A_PROBE, {"id": pause_id, "among": among}).rowcount:
                freed += 1
                statement = text("UPDATE sender_pauses SET probes = probes + 1, probed_at = now() WHERE id = :id")
                connection.execute(statement, {"id": pause_id})
    return freed
