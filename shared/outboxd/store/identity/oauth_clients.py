"""OAuth clients. Each has a row in `credentials`, so that it is locked and revoked as an API key is."""

from datetime import datetime

from msgspec import Struct
from sqlalchemy import Connection, text

from outboxd.store.db import row_as, rows_as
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
    id: str
    secret_hash: bytes
    account_id: int
    subject: str
    enabled: bool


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
_CREDENTIAL = text(f"""
    SELECT c.id, c.secret_hash, s.account_id, o.subject, c.revoked_at IS NULL AS enabled {_FROM}
    WHERE o.client_id = :client_id
""")

# What stands for a hash here is longer than one, so no secret opens these credentials.
_INSERT = text("""
    WITH credential AS (
        INSERT INTO credentials (secret_hash, scope_id, oauth_client, send_only)
        VALUES (convert_to('oauth ' || gen_random_uuid(), 'UTF8'), :scope_id, :client_id, :send_only) RETURNING id
    )
    INSERT INTO oauth_clients (client_id, subject, credential_id) SELECT :client_id, :subject, id FROM credential
    ON CONFLICT DO NOTHING
""")
_INSERT_FOR_USER = text("""
    INSERT INTO credentials (secret_hash, scope_id, parent_id, oauth_client, reply_to, expires_at)
    VALUES (
        :hash, :scope_id, CAST(:parent_id AS uuid), :client_id, :reply_to, now() + make_interval(secs => :seconds)
    ) ON CONFLICT DO NOTHING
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


def find_credential(connection: Connection, client_id: str) -> ClientCredential | None:
    return row_as(ClientCredential, connection.execute(_CREDENTIAL, {"client_id": client_id}))


def insert(connection: Connection, client_id: str, subject: str, scope_id: int, send_only: bool) -> bool:
    """Add a client under a new credential. Return False if it exists, and then the caller must roll back."""
    client = {"client_id": client_id, "subject": subject, "scope_id": scope_id, "send_only": send_only}
    return bool(connection.execute(_INSERT, client).rowcount)


def ensure_for_user(
    connection: Connection,
    client_id: str,
    parent_id: str,
    scope_id: int,
    expires_at: float,
    reply_to: str | None,
    seconds: float,
) -> bytes:
    """Add the credential of a user's token if it is new, and return what stands for its hash."""
    stand_in = f"oauth {parent_id} {scope_id} {expires_at}".encode()
    user = {"hash": stand_in, "scope_id": scope_id, "parent_id": parent_id, "client_id": client_id}
    connection.execute(_INSERT_FOR_USER, user | {"reply_to": reply_to, "seconds": seconds})
    return stand_in


def set_enabled(connection: Connection, client_id: str, enabled: bool) -> None:
    """Wait for the transactions that have locked the client's credential, then revoke or restore it."""
    if credential := find_credential(connection, client_id):
        credentials.wait_for_writers(connection, credential.id)
        connection.execute(_SET_ENABLED, {"id": credential.id, "enabled": enabled})


def set_send_only(connection: Connection, client_id: str, send_only: bool) -> None:
    if credential := find_credential(connection, client_id):
        credentials.wait_for_writers(connection, credential.id)
        connection.execute(_SET_SEND_ONLY, {"id": credential.id, "send_only": send_only})


def delete(connection: Connection, client_id: str) -> None:
    """Forget a client. Its credential stays, revoked for good."""
    set_enabled(connection, client_id, False)
    connection.execute(_DELETE, {"client_id": client_id})
