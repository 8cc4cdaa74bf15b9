"""Senders that a provider keeps refusing. Their mail is parked, and one mail at a time probes the provider."""

from typing import NamedTuple

from sqlalchemy import Connection, text

from outboxd.store.db import rows_as


class SenderPause(NamedTuple):
    id: int
    lifted: bool
    probes: int
    waited: float  # Seconds since the last probe.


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


def pause(connection: Connection, provider: str, account_id: int, sender: str, cause: str) -> int:
    row = {"provider": provider, "account_id": account_id, "sender": sender, "cause": cause}
    return int(connection.execute(_PAUSE, row).scalar_one())


def lift(connection: Connection, pause_id: int) -> None:
    statement = text("UPDATE sender_pauses SET lifted_at = now() WHERE id = :id AND lifted_at IS NULL")
    connection.execute(statement, {"id": pause_id})


def lock_all(connection: Connection) -> list[SenderPause]:
    return rows_as(SenderPause, connection.execute(_PAUSES))


def unpark(connection: Connection, pause_id: int, limit: int) -> int:
    """Make a lifted pause's mail ready, and return how many rows that was."""
    count = connection.execute(_UNPARK, {"id": pause_id, "most": limit}).rowcount
    connection.execute(_FORGET, {"id": pause_id})
    return count


def unpark_probe(connection: Connection, pause_id: int, among_newest: int) -> int:
    if count := connection.execute(_UNPARK_A_PROBE, {"id": pause_id, "among": among_newest}).rowcount:
        statement = text("UPDATE sender_pauses SET probes = probes + 1, probed_at = now() WHERE id = :id")
        connection.execute(statement, {"id": pause_id})
    return count
