"""Creates and revokes API keys, and mints browser tokens. A secret is returned once, and only its hash is stored."""

import re
from datetime import UTC, datetime
from typing import Annotated

from msgspec import Meta, Struct, structs
from sqlalchemy import Connection

from outboxd.auth.names import parse_name
from outboxd.auth.secrets import hash_secret, new_secret
from outboxd.errors import NotFound, WrongState, checked_field, invalid
from outboxd.services.authenticate import authorize
from outboxd.services.saved import Saved
from outboxd.store import audit
from outboxd.store.db import db_now
from outboxd.store.identity import accounts, credentials
from outboxd.store.identity.accounts import Account
from outboxd.store.identity.credentials import ApiKey

_LATEST = datetime(9999, 12, 31, 23, 59, 59, 999_999, UTC)


class KeyDefinition(Struct, forbid_unknown_fields=True):
    """`key` is a secret that the caller has made, so that a lost reply loses nothing. Without it, outboxd makes one."""

    client: str = "default"
    send_only: bool = False
    expires_at: Annotated[datetime, Meta(tz=True)] | None = None
    key: str | None = None


class SavedKey(ApiKey):
    """`key` is the secret, if this request made it or brought it."""

    key: str | None


class NewApiKey(Struct):
    id: str
    key: str


class NewToken(Struct):
    token: str
    expires_at: datetime


def create(
    connection: Connection,
    actor: str,
    account: str,
    client: str,
    send_only: bool = False,
    expires_at: datetime | None = None,
) -> NewApiKey:
    """Create a key. All keys of one client share a scope, so a key can be rotated in the middle of a retry."""
    definition = _checked(KeyDefinition(client, send_only, expires_at))
    return _insert(connection, actor, accounts.get_by_name(connection, account), None, definition)


def put(connection: Connection, actor: str, account: str, name: str, definition: KeyDefinition) -> Saved[SavedKey]:
    """Create a key with this name. If there is one, only its expiry may differ from the definition."""
    name, definition = checked_field("name", parse_name, name), _checked(definition)
    owner, secret = accounts.lock(connection, account), definition.key
    if existing := credentials.find_key(connection, account, name):
        _update(connection, actor, existing, definition)
    else:
        secret = _insert(connection, actor, owner, name, definition).key
    return Saved(SavedKey(**structs.asdict(get(connection, account, name)), key=secret), created=not existing)


def get(connection: Connection, account: str, name: str) -> ApiKey:
    if key := credentials.find_key(connection, account, name):
        return key
    raise NotFound(f"{account} has no key named {name}, or it is revoked.")


def delete(connection: Connection, actor: str, account: str, name: str) -> None:
    """Revoke the key with this name or ID, if there is one. The name is then free."""
    accounts.lock(connection, account)
    if key := credentials.find_key(connection, account, name):
        revoke(connection, actor, key.id)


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


def _checked(definition: KeyDefinition) -> KeyDefinition:
    # A short secret would be easy to find from its hash.
    if definition.key is not None and not re.fullmatch(r"obx_[\w-]{43,200}", definition.key, re.ASCII):
        raise invalid("key", "must be obx_ and then 43 to 200 random letters, digits, - or _")
    if definition.expires_at and definition.expires_at > _LATEST:
        raise invalid("expires_at", "is too far in the future. Leave it out for a key that never expires")
    return structs.replace(definition, client=checked_field("client", parse_name, definition.client))


def _insert(connection: Connection, actor: str, account: Account, name: str | None, wanted: KeyDefinition) -> NewApiKey:
    _require_future(connection, wanted.expires_at)
    scope_id, secret = credentials.ensure_scope(connection, account.id, wanted.client), wanted.key or new_secret("obx")
    key_id = credentials.insert_key(
        connection, hash_secret(secret), scope_id, name, wanted.send_only, wanted.expires_at
    )
    if key_id is None:
        raise WrongState("Another key has had this secret. Make a new one.")
    limits = {"name": name, "send_only": wanted.send_only, "expires_at": wanted.expires_at}
    detail = {"account": account.name, "client": wanted.client, "key_id": key_id}
    audit.record(connection, actor, "key.create", detail=detail | {k: value for k, value in limits.items() if value})
    return NewApiKey(key_id, secret)


def _update(connection: Connection, actor: str, key: ApiKey, wanted: KeyDefinition) -> None:
    fixed = [field for field in ("client", "send_only") if getattr(key, field) != getattr(wanted, field)]
    if wanted.key:
        holder = credentials.find(connection, hash_secret(wanted.key))
        fixed += [] if holder and holder.credential_id == key.id else ["secret"]
    if fixed:
        raise WrongState(f"This key exists, and its {fixed[0]} cannot change. Revoke it, or use another name.")
    if wanted.expires_at == key.expires_at:
        return
    if key.expires_at and key.expires_at <= db_now(connection):
        raise WrongState("This key has expired for good. Revoke it, or use another name.")
    _require_future(connection, wanted.expires_at)
    credentials.set_expiry(connection, key.id, wanted.expires_at)
    detail = {"account": key.account, "key_id": key.id, "expires_at": wanted.expires_at}
    audit.record(connection, actor, "key.update", detail=detail)


def _require_future(connection: Connection, expires_at: datetime | None) -> None:
    if expires_at and expires_at <= db_now(connection):
        raise invalid("expires_at", "is in the past")
