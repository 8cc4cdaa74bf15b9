"""Creates and revokes API keys, and mints browser tokens. A secret is returned once, and only its hash is stored."""

from datetime import datetime

from msgspec import Struct
from sqlalchemy import Connection

from outboxd.auth.names import parse_name
from outboxd.auth.secrets import hash_secret, new_secret
from outboxd.errors import NotFound, checked_field
from outboxd.services.authenticate import authorize
from outboxd.store import audit
from outboxd.store.identity import accounts, credentials


class NewApiKey(Struct):
    id: str
    key: str


class NewToken(Struct):
    token: str
    expires_at: datetime


def create(connection: Connection, actor: str, account: str, client: str) -> NewApiKey:
    """Create a key. All keys of one client share a scope, so a key can be rotated in the middle of a retry."""
    client, secret = checked_field("client", parse_name, client), new_secret("obx")
    scope_id = credentials.ensure_scope(connection, accounts.get_by_name(connection, account).id, client)
    key_id = credentials.insert_key(connection, hash_secret(secret), scope_id)
    audit.record(connection, actor, "key.create", detail={"account": account, "client": client, "key_id": key_id})
    return NewApiKey(key_id, secret)


def revoke(connection: Connection, actor: str, key_id: str) -> None:
    """Revoke a key and its tokens. It waits for the writes that are using them, so none commits afterwards."""
    if not credentials.revoke(connection, key_id):
        raise NotFound("No key has that ID. See `outboxd keys list`.")
    audit.record(connection, actor, "key.revoke", detail={"key_id": key_id})


def mint_token(connection: Connection, secret_hash: bytes, user: str, reply_to: str | None, seconds: int) -> NewToken:
    """Create a browser token for one user of the key's client. All tokens of one user share a scope."""
    parent, secret = authorize(connection, secret_hash), new_secret("obt")
    scope_id = credentials.ensure_scope(connection, parent.account_id, parent.client, user)
    expires_at = credentials.insert_token(
        connection, hash_secret(secret), scope_id, parent.credential_id, reply_to, seconds
    )
    return NewToken(secret, expires_at)
