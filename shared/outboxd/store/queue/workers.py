"""Workers' heartbeats. They are for people and monitors: no lease depends on them."""

from datetime import datetime

import msgspec
from msgspec import Struct, structs
from sqlalchemy import Connection, text

from outboxd.store.db import to_json

HEARTBEAT_SECONDS = 5
SILENT_SECONDS = 4 * HEARTBEAT_SECONDS


class ProviderHealth(Struct):
    """A provider as one worker sees it."""

    trouble: str | None  # Why the worker is backing off.
    troubled_for_seconds: float | None
    connections: int
    dedupe_seconds: float | None


class Heartbeat(Struct):
    id: str
    name: str
    version: str
    draining: bool
    leased: int
    providers: dict[str, ProviderHealth]


class WorkerStatus(Heartbeat):
    started_at: datetime
    seen_at: datetime
    live: bool


_LIST_ALL = text(f"""
    SELECT CAST(coalesce(json_agg(worker ORDER BY live DESC, name), '[]') AS text)
    FROM (SELECT *, seen_at > now() - interval '{SILENT_SECONDS} seconds' AS live FROM workers) worker
""")

_BEAT = text("""
    WITH forgotten AS (
        DELETE FROM workers WHERE id IN (
            SELECT id FROM workers WHERE seen_at < now() - interval '1 hour' AND id <> CAST(:id AS uuid)
            FOR UPDATE SKIP LOCKED
        )
    )
    INSERT INTO workers (id, name, version, draining, leased, providers)
    VALUES (CAST(:id AS uuid), :name, :version, :draining, :leased, CAST(:providers AS jsonb))
    ON CONFLICT (id) DO UPDATE
    SET (seen_at, draining, leased, providers) = (now(), excluded.draining, excluded.leased, excluded.providers)
""")


def beat(connection: Connection, heartbeat: Heartbeat) -> None:
    connection.execute(_BEAT, structs.asdict(heartbeat) | {"providers": to_json(heartbeat.providers)})


def sign_off(connection: Connection, worker_id: str) -> None:
    connection.execute(text("DELETE FROM workers WHERE id = CAST(:id AS uuid)"), {"id": worker_id})


def list_all(connection: Connection) -> list[WorkerStatus]:
    """Return the live workers, then those that fell silent without signing off."""
    return msgspec.json.decode(connection.execute(_LIST_ALL).scalar_one(), type=list[WorkerStatus])
