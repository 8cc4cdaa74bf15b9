"""OAuth clients. Each has a row in `credentials`, so that it is locked and revoked as an API key is."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct
from sqlalchemy import Connection, text

from outboxd.store.db import lateral_join, row_as, rows_as, to_json
from outboxd.store.identity import credentials


class OAuthClient(Struct):
    client_id: str
    account: str
    client: str  # The name of its idempotency scope.
    subject: str
    send_only: bool
    enabled: bool
    created_at: datetime


class ClientCredential(Struct):
    client_id: str
    id: str
    secret_hash: bytes
    account_id: int
    subject: str


class UserCredential(NamedTuple):
    parent_id: str
    scope_id: int
    token_expiry: float
    seconds: float
    reply_to: str | None


_FROM = """
    FROM oauth_clients o JOIN credentials c ON c.id = o.credential_id
    JOIN scopes s ON s.id = c.scope_id JOIN accounts a ON a.id = s.account_id
"""
_SELECT = f"""
    SELECT o.client_id, a.name AS account, s.client, o.subject, c.send_only, c.revoked_at IS NULL AS enabled,
        c.created_at {_FROM}
"""
_FIND = text(f"{_SELECT} WHERE o.client_id = :client_id")
_LIST = text(f"{_SELECT} WHERE a.name = coalesce(:account, a.name) ORDER BY a.name, o.client_id")
_ENABLED = text(f"""
    SELECT o.client_id, c.id, c.secret_hash, s.account_id, o.subject {_FROM}
    WHERE o.client_id = ANY(:client_ids) AND c.revoked_at IS NULL
""")
_CREDENTIAL_ID = text("SELECT credential_id FROM oauth_clients WHERE client_id = :client_id")

# What stands for a hash here is longer than one, so no secret opens these credentials.
_INSERT = text("""
    WITH credential AS (
        INSERT INTO credentials (secret_hash, scope_id, oauth_client, send_only)
        VALUES (convert_to('oauth ' || gen_random_uuid(), 'UTF8'), :scope_id, :client_id, :send_only) RETURNING id
    )
    INSERT INTO oauth_clients (client_id, subject, credential_id) SELECT :client_id, :subject, id FROM credential
    ON CONFLICT DO NOTHING
""")
_INSERT_FOR_USERS = text(f"""
    INSERT INTO credentials (secret_hash, scope_id, parent_id, oauth_client, reply_to, expires_at)
    SELECT convert_to(stand_in, 'UTF8'), u.scope_id, u.parent_id, parent.oauth_client, u.reply_to,
        now() + make_interval(secs => seconds)
    FROM json_to_recordset(CAST(:users AS json))
        AS u(stand_in text, parent_id uuid, scope_id bigint, seconds float8, reply_to text)
    {lateral_join("parent", "credentials", "id = u.parent_id")}
    ORDER BY stand_in ON CONFLICT DO NOTHING
""")
_SET_ENABLED = text("""
    UPDATE credentials SET revoked_at = CASE WHEN NOT :enabled THEN now() END WHERE id = CAST(:id AS uuid)
""")
_SET_SEND_ONLY = text("UPDATE credentials SET send_only = :send_only WHERE id = CAST(:id AS uuid)")
_DELETE = text("DELETE FROM oauth_clients WHERE client_id = :client_id")


def find(connection: Connection, client_id: str) -> OAuthClient | None:
    return row_as(OAuthClient, connection.execute(_FIND, {"client_id": client_id}))


def list_all(connection: Connection, account: str | None = None) -> list[OAuthClient]:
    return rows_as(OAuthClient, connection.execute(_LIST, {"account": account}))


def enabled_credentials(connection: Connection, client_ids: Collection[str]) -> dict[str, ClientCredential]:
    found = rows_as(ClientCredential, connection.execute(_ENABLED, {"client_ids": list(client_ids)}))
    return {one.client_id: one for one in found}


def insert(connection: Connection, client_id: str, subject: str, scope_id: int, send_only: bool) -> bool:
    """Add a client under a new credential. Return False if it exists, and then the caller must roll back."""
    client = {"client_id": client_id, "subject": subject, "scope_id": scope_id, "send_only": send_only}
    return bool(connection.execute(_INSERT, client).rowcount)


def ensure_for_users(connection: Connection, users: Sequence[UserCredential]) -> list[bytes]:
    """Add the credentials of users' tokens where they are new, and return what stands for each one's hash."""
    stand_ins = [f"oauth {user.parent_id} {user.scope_id} {user.token_expiry}" for user in users]
    rows = [user._asdict() | {"stand_in": stand_in} for user, stand_in in zip(users, stand_ins, strict=True)]
    connection.execute(_INSERT_FOR_USERS, {"users": to_json(rows)})
    return [stand_in.encode() for stand_in in stand_ins]


def set_enabled(connection: Connection, client_id: str, enabled: bool) -> None:
    connection.execute(_SET_ENABLED, {"id": _wait_for_writers(connection, client_id), "enabled": enabled})


def set_send_only(connection: Connection, client_id: str, send_only: bool) -> None:
    connection.execute(_SET_SEND_ONLY, {"id": _wait_for_writers(connection, client_id), "send_only": send_only})


def delete(connection: Connection, client_id: str) -> None:
    """Forget a client. Its credential stays, revoked for good."""
    set_enabled(connection, client_id, False)
    connection.execute(_DELETE, {"client_id": client_id})


def _wait_for_writers(connection: Connection, client_id: str) -> str:
    """Wait for the transactions that have locked the client's credential, and return its ID."""
    credential_id = str(connection.execute(_CREDENTIAL_ID, {"client_id": client_id}).scalar_one())
    credentials.wait_for_writers(connection, credential_id)
    return credential_id
