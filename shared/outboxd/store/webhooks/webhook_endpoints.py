"""The URLs to which we send webhooks."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from msgspec import Struct
from sqlalchemy import Connection, text

from outboxd.errors import NotFound
from outboxd.store.db import SEARCH, row_as, rows_as, transaction


class Endpoint(Struct):
    id: int
    account: str
    url: str
    types: list[str]
    state: Literal["active", "failing", "disabled"]
    pending: int
    oldest_pending_at: datetime | None
    last_reply: str | None
    name: str | None
    enabled: bool
    public_only: bool  # Its URL came over HTTP, so it may reach only public addresses.


class EndpointTarget(NamedTuple):
    url: str
    secrets: list[str]
    public_only: bool = False


_ADD = text("""
    WITH endpoint AS (
        INSERT INTO webhook_endpoints (account_id, url, types, secret, name, public_only)
        VALUES (:account_id, :url, :types, :secret, :name, :public_only) RETURNING id
    )
    INSERT INTO jobs (kind, endpoint_id) SELECT 'webhooks', id FROM endpoint RETURNING endpoint_id
""")

_SELECT = """
    SELECT e.id, a.name AS account, e.url, e.types,
        CASE WHEN e.state = 'active' AND j.failures > 0 THEN 'failing' ELSE e.state END AS state,
        backlog.pending, backlog.oldest AS oldest_pending_at, e.last_reply,
        e.name, e.state = 'active' AS enabled, e.public_only
    FROM webhook_endpoints e JOIN accounts a ON a.id = e.account_id JOIN jobs j ON j.endpoint_id = e.id,
    LATERAL (
        SELECT count(*), min(since) FROM webhook_events WHERE endpoint_id = e.id AND state = 'pending'
    ) backlog(pending, oldest)
"""
_LIST_ALL = text(f"{_SELECT} WHERE a.name = coalesce(:account, a.name) ORDER BY e.id")
_FIND = text(f"{_SELECT} WHERE a.name = :account AND :name IN (e.name, CAST(e.id AS text))")

_TARGET = text("""
    SELECT url, public_only,
        array_remove(ARRAY[secret, CASE WHEN old_secret_until > now() THEN old_secret END], NULL) AS secrets
    FROM webhook_endpoints WHERE id = :id AND state = 'active'
""")

_NOTE_REPLY = text("""
    UPDATE webhook_endpoints SET last_reply = :reply
    WHERE id = :id AND state = 'active' AND last_reply IS DISTINCT FROM :reply
""")


def insert(
    connection: Connection,
    account_id: int,
    url: str,
    types: Sequence[str],
    secret: str,
    name: str | None = None,
    public_only: bool = False,
) -> int:
    """Add an endpoint and the job that delivers to it. Return its ID."""
    row = {"account_id": account_id, "url": url, "types": types, "secret": secret}
    return int(connection.execute(_ADD, row | {"name": name, "public_only": public_only}).scalar_one())


@transaction(SEARCH)
def list_all(connection: Connection, account: str | None = None) -> list[Endpoint]:
    return rows_as(Endpoint, connection.execute(_LIST_ALL, {"account": account}))


def find(connection: Connection, account: str, name: str) -> Endpoint | None:
    """Return the account's endpoint with this name or ID."""
    return row_as(Endpoint, connection.execute(_FIND, {"account": account, "name": name}))


def current_secret(connection: Connection, endpoint_id: int) -> str:
    return str(connection.scalar(text("SELECT secret FROM webhook_endpoints WHERE id = :id"), {"id": endpoint_id}))


def set_public_url(connection: Connection, endpoint_id: int, url: str) -> None:
    _change(connection, endpoint_id, "url = :url, public_only = true, last_reply = NULL", url=url)


def set_types(connection: Connection, endpoint_id: int, types: Sequence[str]) -> None:
    _change(connection, endpoint_id, "types = :types", types=types)


def rotate(connection: Connection, endpoint_id: int, secret: str, overlap_seconds: float) -> None:
    assignments = "secret = :secret, old_secret = secret, old_secret_until = now() + make_interval(secs => :overlap)"
    _change(connection, endpoint_id, assignments, secret=secret, overlap=overlap_seconds)


def disable(connection: Connection, endpoint_id: int) -> None:
    _change(connection, endpoint_id, "state = 'disabled'")


def enable(connection: Connection, endpoint_id: int) -> None:
    """Make the endpoint active, and end its backoff."""
    statement = text("UPDATE jobs SET due_at = now(), failures = 0 WHERE endpoint_id = :id")
    connection.execute(statement, {"id": endpoint_id})
    _change(connection, endpoint_id, "state = 'active'")


def remove(connection: Connection, endpoint_id: int) -> None:
    connection.execute(text("DELETE FROM jobs WHERE endpoint_id = :id"), {"id": endpoint_id})
    forgotten = "url = NULL, secret = NULL, old_secret = NULL, old_secret_until = NULL"
    _change(connection, endpoint_id, f"state = 'removed', {forgotten}")


def target(connection: Connection, endpoint_id: int) -> EndpointTarget | None:
    """Return the URL and signing secrets of an active endpoint."""
    return row_as(EndpointTarget, connection.execute(_TARGET, {"id": endpoint_id}))


def note_reply(connection: Connection, endpoint_id: int, reply: str) -> None:
    connection.execute(_NOTE_REPLY, {"id": endpoint_id, "reply": reply})


def _change(connection: Connection, endpoint_id: int, assignments: str, **values: object) -> None:
    statement = text(f"UPDATE webhook_endpoints SET {assignments} WHERE id = :id AND state <> 'removed'")
    if not connection.execute(statement, values | {"id": endpoint_id}).rowcount:
        raise NotFound("No endpoint has that ID. See `outboxd webhooks list`.")
