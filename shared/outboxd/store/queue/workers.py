"""Workers' heartbeats, which tell a dead worker from a slow one and show people who is running."""

from datetime import datetime

import msgspec
from msgspec import Struct, structs
from sqlalchemy import Connection, text

from outboxd.store.db import ONE_STATEMENT, to_json, transaction

DEAD_AFTER_SECONDS = 3
SILENT_SECONDS = 20


class ProviderHealth(Struct):
    """A provider as one worker sees it."""

    trouble: str | None  # Why this worker cannot reach it.
    troubled_for_seconds: float | None
    connections: int
    dedupe_seconds: float | None
    identity: str | None = None
    dedicated: bool = False
    rate_per_second: float | None = None


class Heartbeat(Struct):
    id: str
    name: str
    version: str
    draining: bool
    leased: int
    providers: dict[str, ProviderHealth]
    allow_recipients: list[str] | None = None


class WorkerStatus(Heartbeat, kw_only=True):
    started_at: datetime
    seen_at: datetime
    live: bool


_LOCK_KEY = "hashtext('outboxd worker'), hashtext(CAST({id} AS text))"

# A free lock alone proves nothing, because a restart of the server or a dropped connection frees it too.
DEAD = f"""ARRAY(
    SELECT id FROM workers WHERE CASE
        WHEN holds_lock AND seen_at < now() - interval '{DEAD_AFTER_SECONDS} s' AND seen_at > pg_postmaster_start_time()
        THEN pg_try_advisory_xact_lock_shared({_LOCK_KEY.format(id="id")})
    END
)"""

_TAKE_LOCK = (
    f"CASE WHEN :own_session THEN pg_try_advisory_lock({_LOCK_KEY.format(id='CAST(:id AS uuid)')}) ELSE false END"
)

_LIST_ALL = text(f"""
    SELECT CAST(coalesce(json_agg(worker ORDER BY live DESC, name), '[]') AS text)
    FROM (SELECT *, seen_at > now() - interval '{SILENT_SECONDS} seconds' AS live FROM workers) worker
""")

_REGISTER = text(f"""
    WITH forgotten AS (
        DELETE FROM workers WHERE id IN (
            SELECT id FROM workers WHERE seen_at < now() - interval '1 hour' AND id <> CAST(:id AS uuid)
            FOR UPDATE SKIP LOCKED
        )
    )
    INSERT INTO workers (id, name, version, draining, leased, providers, allow_recipients, holds_lock)
    VALUES (
        CAST(:id AS uuid), :name, :version, :draining, :leased, CAST(:providers AS jsonb),
        CAST(:allow_recipients AS text[]), {_TAKE_LOCK}
    )
    ON CONFLICT (id) DO UPDATE SET (seen_at, draining, leased, providers, holds_lock)
        = (now(), excluded.draining, excluded.leased, excluded.providers, excluded.holds_lock)
    RETURNING holds_lock
""")

_BEAT = text(f"""
    UPDATE workers SET seen_at = now(), leased = :leased, holds_lock = {_TAKE_LOCK} WHERE id = CAST(:id AS uuid)
    RETURNING holds_lock
""")


@transaction(ONE_STATEMENT)
def register(connection: Connection, heartbeat: Heartbeat) -> bool:
    """Write a whole heartbeat, and take the worker's lock for this session. Return whether it holds the lock.

    Through a pooler the session is not ours, so there is no lock, and the worker's leases last their full time.
    """
    fields = {"providers": to_json(heartbeat.providers), "own_session": connection.info["own_session"]}
    return bool(connection.scalar(_REGISTER, structs.asdict(heartbeat) | fields))


@transaction(ONE_STATEMENT)
def beat(connection: Connection, worker_id: str, leased: int) -> bool | None:
    """Like `register`, when nothing else has changed. Return None if the worker's row is gone."""
    fields = {"id": worker_id, "leased": leased, "own_session": connection.info["own_session"]}
    return connection.execute(_BEAT, fields).scalar()


def sign_off(connection: Connection, worker_id: str) -> None:
    connection.execute(text("DELETE FROM workers WHERE id = CAST(:id AS uuid)"), {"id": worker_id})


def list_all(connection: Connection) -> list[WorkerStatus]:
    """Return the live workers, then those that fell silent without signing off."""
    return msgspec.json.decode(connection.execute(_LIST_ALL).scalar_one(), type=list[WorkerStatus])
