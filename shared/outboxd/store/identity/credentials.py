"""API keys and browser tokens. Only their hashes are stored."""

from collections.abc import Collection
from datetime import datetime

from msgspec import Struct
from sqlalchemy import Connection, text

from outboxd.auth.principal import Principal, hash_secret, new_secret
from outboxd.errors import NotFound, Unauthorized, Unavailable
from outboxd.store.db.sql import lateral_join


class ApiKey(Struct):
    id: str
    account: str
    client: str
    created_at: datetime
    revoked_at: datetime | None


class NewApiKey(Struct):
    id: str
    key: str


class NewToken(Struct):
    token: str
    expires_at: datetime


# A token lives and dies with the key that minted it: its root.
_PRINCIPALS = f"""
    SELECT c.id, c.secret_hash, root.revoked_at IS NULL AND coalesce(c.expires_at > now(), true) AS valid,
        s.id, s.client, s.user_name, c.reply_to,
        a.id, a.name, a.namespace, a.sender, a.allowed_senders, a.notify, a.cors_origins, a.daily_quota,
        c.id || ' ' || a.version AS credential_version, now()
    FROM credentials c
    {lateral_join("s", "scopes", "id = c.scope_id")}
    {lateral_join("a", "(SELECT *, xmin AS version FROM accounts) versioned", "id = s.account_id")},
    LATERAL (SELECT revoked_at FROM credentials WHERE id = coalesce(c.parent_id, c.id) {{locking}} LIMIT 1) root
    WHERE c.secret_hash = ANY(:hashes)
"""
_ROOT_LOCK = "hashtext('outboxd key'), hashtext(CAST({id} AS text))"

_FIND = text(_PRINCIPALS.format(locking=""))

# Both locks are needed. With the row lock alone, a stream of writers starves a revoke. With the advisory lock alone,
# this statement's snapshot could predate a revoke that has just committed.
LOCKED_PRINCIPALS = _PRINCIPALS.format(
    locking=f"AND pg_try_advisory_xact_lock_shared({_ROOT_LOCK.format(id='coalesce(c.parent_id, c.id)')}) FOR SHARE"
)
_LOCK = text(LOCKED_PRINCIPALS)

_FIND_SCOPE = text("SELECT id FROM scopes WHERE (account_id, client, user_name) = (:account_id, :client, :user)")
_ADD_SCOPE = text("""
    INSERT INTO scopes (account_id, client, user_name) VALUES (:account_id, :client, :user) ON CONFLICT DO NOTHING
""")

_ADD = text("""
    INSERT INTO credentials (secret_hash, scope_id, parent_id, reply_to, expires_at)
    VALUES (:secret_hash, :scope_id, CAST(:parent_id AS uuid), :reply_to, now() + make_interval(secs => :seconds))
    RETURNING id, expires_at
""")

_KEYS = text("""
    SELECT c.id, a.name, s.client, c.created_at, c.revoked_at
    FROM credentials c JOIN scopes s ON s.id = c.scope_id JOIN accounts a ON a.id = s.account_id
    WHERE c.parent_id IS NULL AND a.name = coalesce(:account, a.name)
    ORDER BY a.name, c.created_at
""")

_REVOKE = text("""
    UPDATE credentials SET revoked_at = coalesce(revoked_at, now()) WHERE id = CAST(:id AS uuid) AND parent_id IS NULL
""")


def authenticate(connection: Connection, secret_hash: bytes) -> Principal:
    """Enough for a read. A write must `authorize`."""
    row = connection.execute(_FIND, {"hashes": [secret_hash]}).first()
    return require_valid(Principal(*row) if row else None)


def authorize(connection: Connection, secret_hash: bytes) -> Principal:
    """Holds off any revoke of this credential until the transaction ends."""
    principals = lock(connection, [secret_hash])
    if secret_hash not in principals:
        authenticate(connection, secret_hash)
        raise Unavailable("This credential is being changed.")
    return require_valid(principals[secret_hash])


def lock(connection: Connection, secret_hashes: Collection[bytes]) -> dict[bytes, Principal]:
    """Never waits: a credential that is being revoked is left out."""
    rows = connection.execute(_LOCK, {"hashes": list(secret_hashes)}).all()
    return {row.secret_hash: Principal(*row) for row in rows}


def require_valid(principal: Principal | None) -> Principal:
    if not (principal and principal.valid):
        raise Unauthorized("This credential is unknown, revoked or expired.")
    return principal


def create_key(connection: Connection, account_id: int, client: str) -> NewApiKey:
    """Keys of one client share its scope, so a key can be rotated in the middle of a retry."""
    secret = new_secret("obx")
    key_id, _ = _add(connection, secret, _scope(connection, account_id, client, ""))
    return NewApiKey(key_id, secret)


def mint_token(connection: Connection, parent: Principal, user: str, reply_to: str | None, seconds: int) -> NewToken:
    secret = new_secret("obt")
    scope_id = _scope(connection, parent.account_id, parent.client, user)
    _, expires_at = _add(connection, secret, scope_id, parent.credential_id, reply_to, seconds)
    return NewToken(secret, expires_at)


def keys(connection: Connection, account: str | None) -> list[ApiKey]:
    return [ApiKey(*row) for row in connection.execute(_KEYS, {"account": account})]


def revoke(connection: Connection, key_id: str) -> None:
    """Waits for the writes under way. None that uses this key, or a token of it, commits afterwards."""
    connection.execute(text("SET LOCAL lock_timeout = 0"))
    connection.execute(
        text(f"SELECT pg_advisory_xact_lock({_ROOT_LOCK.format(id='CAST(:id AS uuid)')})"), {"id": key_id}
    )
    if not connection.execute(_REVOKE, {"id": key_id}).rowcount:
        raise NotFound("No key has that ID. See `outboxd keys list`.")


def _scope(connection: Connection, account_id: int, client: str, user: str) -> int:
    scope = {"account_id": account_id, "client": client, "user": user}
    connection.execute(_ADD_SCOPE, scope)
    scope_id: int = connection.execute(_FIND_SCOPE, scope).scalar_one()
    return scope_id


def _add(
    connection: Connection,
    secret: str,
    scope_id: int,
    parent_id: str | None = None,
    reply_to: str | None = None,
    seconds: int | None = None,
) -> tuple[str, datetime]:
    row = {"scope_id": scope_id, "parent_id": parent_id, "reply_to": reply_to, "seconds": seconds}
    credential_id, expires_at = connection.execute(_ADD, row | {"secret_hash": hash_secret(secret)}).one()
    return credential_id, expires_at
