"""Leases on background jobs. As in the outbox, the clock is the database's and every write matches the token."""

from typing import Literal, NamedTuple

from sqlalchemy import Connection, text

from outboxd.runtime.ids import new_id
from outboxd.store.db import row_as, rows_as

MAX_JOBS_PER_STEP = 100


class JobMessage(NamedTuple):
    """What Dramatiq carries through Redis."""

    job_id: int
    kind: Literal["webhooks", "prune"]
    token: str


class Job(NamedTuple):
    id: int
    token: str
    endpoint_id: int | None
    failures: int


class JobResult(NamedTuple):
    """How a run ended: when the next may begin, and whether this one failed."""

    seconds: float = 0
    failed: bool = False


# Writers of events never touch a job's row, for they would queue on it. The job is due when an event is.
_DUE = """
    SELECT id FROM jobs
    WHERE due_at <= now() AND coalesce(lease_until < now(), true) AND (endpoint_id IS NULL OR (
        SELECT true FROM webhook_events WHERE endpoint_id = jobs.endpoint_id AND due_at <= now() ORDER BY due_at LIMIT 1
    ) AND (SELECT state = 'active' FROM webhook_endpoints WHERE id = jobs.endpoint_id))
"""

_LEASE = text(f"""
    WITH healthy AS MATERIALIZED (
        {_DUE} AND failures = 0 ORDER BY due_at LIMIT {MAX_JOBS_PER_STEP} FOR UPDATE SKIP LOCKED
    ), failing AS MATERIALIZED (
        {_DUE} AND failures > 0 ORDER BY due_at
        LIMIT greatest(0, :max_failing - (SELECT count(*) FROM jobs WHERE failures > 0 AND lease_until >= now()))
        FOR UPDATE SKIP LOCKED
    ), leased AS (
        UPDATE jobs SET lease_token = gen_random_uuid(), lease_until = now() + make_interval(secs => :lease_seconds)
        WHERE id = ANY(ARRAY(SELECT id FROM healthy UNION ALL SELECT id FROM failing))
        RETURNING *
    )
    SELECT id AS job_id, kind, lease_token AS token FROM leased ORDER BY due_at
""")

_HELD = "id = :id AND lease_token = CAST(:token AS uuid)"

_EXTEND = text(f"""
    UPDATE jobs SET lease_token = CAST(:next_token AS uuid), lease_until = now() + make_interval(secs => :lease_seconds)
    WHERE {_HELD} RETURNING id, lease_token AS token, endpoint_id, failures
""")

_NOTE_START = text("UPDATE jobs SET started_at = now(), redis_error = :redis_error WHERE id = :id")

_LATEST_REDIS_ERROR = text("""
    SELECT redis_error FROM jobs WHERE started_at > now() - interval '1 hour' ORDER BY started_at DESC LIMIT 1
""")

_FINISH = text(f"""
    UPDATE jobs SET lease_token = NULL, lease_until = NULL, due_at = now() + make_interval(secs => :seconds),
        failures = CASE WHEN :failed THEN failures + 1 ELSE 0 END
    WHERE {_HELD}
""")


def lease_due(connection: Connection, lease_seconds: float, max_failing: int) -> list[JobMessage]:
    """Lease the jobs that are due, and those whose lease has expired.

    Few failing jobs run at once, so that endpoints which hang cannot take every thread from those that work.
    """
    parameters = {"lease_seconds": lease_seconds, "max_failing": max_failing}
    return rows_as(JobMessage, connection.execute(_LEASE, parameters))


def start(
    connection: Connection, job_id: int, token: str, lease_seconds: float, redis_error: str | None = None
) -> Job | None:
    """Start a leased job, and return it. This changes the token, so a repeated or outdated message gets None."""
    if job := _extend(connection, job_id, token, new_id(), lease_seconds):
        connection.execute(_NOTE_START, {"id": job_id, "redis_error": redis_error})
    return job


def latest_redis_error(connection: Connection) -> str | None:
    """Return why the job that started last could not go through Redis, if that was so."""
    error: str | None = connection.scalar(_LATEST_REDIS_ERROR)
    return error


def renew(connection: Connection, job: Job, lease_seconds: float) -> bool:
    """Extend the lease, and return whether it is still ours. If so, the job stays locked until the transaction ends."""
    return _extend(connection, job.id, job.token, job.token, lease_seconds) is not None


def finish(connection: Connection, job: Job, result: JobResult) -> None:
    connection.execute(_FINISH, job._asdict() | result._asdict())


def _extend(connection: Connection, job_id: int, token: str, next_token: str, lease_seconds: float) -> Job | None:
    parameters = {"id": job_id, "token": token, "next_token": next_token, "lease_seconds": lease_seconds}
    return row_as(Job, connection.execute(_EXTEND, parameters))
