"""How far behind each endpoint's webhooks are."""

from typing import NamedTuple

from sqlalchemy import Connection, text

from outboxd.store.db import rows_as


class EndpointBacklog(NamedTuple):
    """An active endpoint that has pending webhooks. Times are seconds ago, and negative if still to come."""

    endpoint_id: int
    account: str
    last_reply: str | None
    failures: int  # Runs in a row that delivered nothing.
    oldest_pending: float
    oldest_due: float
    job_due: float
    job_started: float | None


def _ago(moment: str) -> str:
    return f"CAST(extract(epoch FROM now() - {moment}) AS float8)"


_BACKLOGS = text(f"""
    SELECT e.id AS endpoint_id, a.name AS account, e.last_reply, j.failures,
        {_ago("pending.since")} AS oldest_pending, {_ago("due.due_at")} AS oldest_due,
        {_ago("j.due_at")} AS job_due, {_ago("j.started_at")} AS job_started
    FROM webhook_endpoints e JOIN accounts a ON a.id = e.account_id JOIN jobs j ON j.endpoint_id = e.id,
    LATERAL (
        SELECT since FROM webhook_events WHERE endpoint_id = e.id AND state = 'pending' ORDER BY 1 LIMIT 1
    ) pending,
    LATERAL (SELECT due_at FROM webhook_events WHERE endpoint_id = e.id AND due_at IS NOT NULL ORDER BY 1 LIMIT 1) due
    WHERE e.state = 'active' ORDER BY e.id
""")


def read(connection: Connection) -> list[EndpointBacklog]:
    return rows_as(EndpointBacklog, connection.execute(_BACKLOGS))
