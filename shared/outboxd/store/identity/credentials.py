"""API keys and browser tokens. Only their hashes are stored."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct
from sqlalchemy import Connection, text

from outboxd.auth.principal import Principal
from outboxd.mail import erased
from outboxd.store.db import lateral_join, row_as, rows_as, to_bytes_array, to_json


class Scope(NamedTuple):
    account_id: int
    client: str
    user: str


class ApiKey(Struct):
    id: str
    account: str
    client: str
    created_at: datetime
    revoked_at: datetime | None
    name: str | None
    send_only: bool
    expires_at: datetime | None


# `root` is the credential itself or, for a token, the key that minted it. The token ends when that key does.
_PRINCIPALS = f"""
    SELECT c.id AS credential_id, c.secret_hash, c.reply_to, c.source, c.oauth_client, now() AS read_at,
        coalesce(root.revoked_at, a.deleted_at) IS NULL
            AND coalesce(least(c.expires_at, root.expires_at) > now(), true) AS valid,
        root.send_only, least(c.expires_at, root.expires_at) AS expires_at,
        s.id AS scope_id, s.client, s.user_name AS user, a.id AS account_id, a.name AS account,
        a.namespace, a.sender, a.allowed_senders, a.notify, a.cors_origins, a.daily_quota,
        (
            SELECT coalesce(json_object_agg(name, json_build_object(
                'priority', priority, 'daily_quota', daily_quota, 'unsubscribe', unsubscribe
            )), '{{{{}}}}') FROM streams WHERE account_id = a.id AND deleted_at IS NULL
        ) AS streams,
        c.id || ' ' || a.version AS credential_version
    FROM credentials c
    {lateral_join("s", "scopes", "id = c.scope_id")}
    {lateral_join("a", "(SELECT *, xmin AS version FROM accounts) versioned", "id = s.account_id")},
    LATERAL (
        SELECT revoked_at, expires_at, send_only FROM credentials
        WHERE id = coalesce(c.parent_id, c.id) {{locking}} LIMIT 1
    ) root
    WHERE c.secret_hash = ANY(CAST(:hashes AS bytea[]))
"""
_ROOT_LOCK = "hashtext('outboxd key'), hashtext(CAST({id} AS text))"

_FIND = text(_PRINCIPALS.format(locking=""))

# Both locks are needed. With the row lock alone, a stream of writers starves a revoke. With the advisory lock alone,
# this statement's snapshot could predate a revoke that has just committed.
LOCKED_PRINCIPALS = _PRINCIPALS.format(
    locking=f"AND pg_try_advisory_xact_lock_shared({_ROOT_LOCK.format(id='coalesce(c.parent_id, c.id)')}) FOR SHARE"
)
_LOCK = text(LOCKED_PRINCIPALS)

_SCOPES = 'json_to_recordset(CAST(:scopes AS json)) AS wanted(account_id int, client text, "user" text, erased text)'
_SCOPE_OF = "SELECT id FROM scopes WHERE account_id = wanted.account_id AND client = wanted.client AND user_name ="
_FIND_SCOPES = text(f"""
    SELECT account_id, client, wanted.user, id
    FROM {_SCOPES}, LATERAL ({_SCOPE_OF} wanted.user UNION ALL {_SCOPE_OF} wanted.erased LIMIT 1) found
""")
# In order, so that two processes that add the same scopes cannot deadlock.
_ADD_SCOPES = text(f"""
    INSERT INTO scopes (account_id, client, user_name)
    SELECT account_id, client, wanted.user FROM {_SCOPES} ORDER BY 1, 2, 3 ON CONFLICT DO NOTHING
""")

_INSERT_KEY = text("""
    INSERT INTO credentials (secret_hash, scope_id, name, send_only, expires_at)
    VALUES (:hash, :scope_id, :name, :send_only, :expires_at) ON CONFLICT DO NOTHING RETURNING id
""")
_INSERT_FOR_SOURCE = text("""
    INSERT INTO credentials (secret_hash, scope_id, source) VALUES (:hash, :scope_id, :source) ON CONFLICT DO NOTHING
""")
_INSERT_TOKEN = text("""
    INSERT INTO credentials (secret_hash, scope_id, parent_id, reply_to, expires_at)
    SELECT :hash, :scope_id, id, :reply_to, least(expires_at, now() + make_interval(secs => :seconds))
    FROM credentials WHERE id = CAST(:parent_id AS uuid)
    RETURNING expires_at
""")

_KEYS = """
    SELECT c.id, a.name AS account, s.client, c.created_at, c.revoked_at, c.name, c.send_only, c.expires_at
    FROM credentials c JOIN scopes s ON s.id = c.scope_id JOIN accounts a ON a.id = s.account_id
    WHERE c.parent_id IS NULL AND c.source IS NULL AND c.oauth_client IS NULL
"""
_LIST_KEYS = text(f"{_KEYS} AND a.name = coalesce(:account, a.name) ORDER BY a.name, c.created_at")
_FIND_KEY = text(f"{_KEYS} AND a.name = :account AND :name IN (c.name, CAST(c.id AS text)) AND c.revoked_at IS NULL")
_SET_EXPIRY = text("UPDATE credentials SET expires_at = :expires_at WHERE id = CAST(:id AS uuid)")

_WAIT_FOR_WRITERS = text(f"SELECT pg_advisory_xact_lock({_ROOT_LOCK.format(id='CAST(:id AS uuid)')})")
_REVOKE = text("""
    UPDATE credentials SET revoked_at = coalesce(revoked_at, now())
    WHERE id = CAST(:id AS uuid) AND parent_id IS NULL AND source IS NULL AND oauth_client IS NULL
""")


def find(connection: Connection, secret_hash: bytes) -> Principal | None:
    return row_as(Principal, connection.execute(_FIND, {"hashes": to_bytes_array([secret_hash])}))


def find_many(connection: Connection, secret_hashes: Collection[bytes]) -> dict[bytes, Principal]:
    found = rows_as(Principal, connection.execute(_FIND, {"hashes": to_bytes_array(secret_hashes)}))
    return {principal.secret_hash: principal for principal in found}


def lock(connection: Connection, secret_hashes: Collection[bytes]) -> dict[bytes, Principal]:
    """Lock credentials against a revoke, and return them. It never waits: one that is being revoked is left out."""
    found = rows_as(Principal, connection.execute(_LOCK, {"hashes": to_bytes_array(secret_hashes)}))
    return {principal.secret_hash: principal for principal in found}


def ensure_scope(connection: Connection, account_id: int, client: str, user: str = "") -> int:
    """Return the ID of the scope within which idempotency keys are unique, adding it if it is new."""
    scope = Scope(account_id, client, user)
    return ensure_scopes(connection, [scope])[scope]


def ensure_scopes(connection: Connection, scopes: Collection[Scope]) -> dict[Scope, int]:
    """Like `ensure_scope`, for many. A user who was erased is found by their hash."""

    def given(some: Collection[Scope]) -> dict[str, str]:
        return {"scopes": to_json([one._asdict() | {"erased": erased.identifier(one.user)} for one in some])}

    ids: dict[Scope, int] = {}
    missing = set(scopes)
    while missing:
        ids |= {Scope(*scope): scope_id for *scope, scope_id in connection.execute(_FIND_SCOPES, given(missing))}
        if missing := missing - ids.keys():
            connection.execute(_ADD_SCOPES, given(missing))
    return ids


def insert_key(
    connection: Connection,
    secret_hash: bytes,
    scope_id: int,
    name: str | None = None,
    send_only: bool = False,
    expires_at: datetime | None = None,
) -> str | None:
    """Add a key, and return its ID. Return None if another credential has this secret."""
    key = {"hash": secret_hash, "scope_id": scope_id, "name": name, "send_only": send_only, "expires_at": expires_at}
    key_id: str | None = connection.scalar(_INSERT_KEY, key)
    return key_id


def ensure_for_source(connection: Connection, source: str, account_id: int, client: str) -> bytes:
    """Add a source's credential if it is new, and return what stands for its hash. No secret hashes to that."""
    stand_in = f"source {source} {account_id} {client}".encode()
    if not find(connection, stand_in):
        scope_id = ensure_scope(connection, account_id, client)
        connection.execute(_INSERT_FOR_SOURCE, {"hash": stand_in, "scope_id": scope_id, "source": source})
    return stand_in


def insert_token(
    connection: Connection, secret_hash: bytes, scope_id: int, parent_id: str, reply_to: str | None, seconds: int
) -> datetime:
    """Add a token, and return when it expires, which is no later than its key."""
    token = {"hash": secret_hash, "scope_id": scope_id, "parent_id": parent_id, "reply_to": reply_to}
    expires_at: datetime = connection.execute(_INSERT_TOKEN, token | {"seconds": seconds}).scalar_one()
    return expires_at


def list_keys(connection: Connection, account: str | None) -> list[ApiKey]:
    return rows_as(ApiKey, connection.execute(_LIST_KEYS, {"account": account}))


def find_key(connection: Connection, account: str, name: str) -> ApiKey | None:
    """Return the key with this name or ID, unless it is revoked."""
    return row_as(ApiKey, connection.execute(_FIND_KEY, {"account": account, "name": name}))


def set_expiry(connection: Connection, key_id: str, expires_at: datetime | None) -> None:
    wait_for_writers(connection, key_id)
    connection.execute(_SET_EXPIRY, {"id": key_id, "expires_at": expires_at})


def revoke(connection: Connection, key_id: str) -> bool:
    """Wait for the transactions that have locked this key, then revoke it. Return False if there is no such key."""
    wait_for_writers(connection, key_id)
    return bool(connection.execute(_REVOKE, {"id": key_id}).rowcount)


def wait_for_writers(connection: Connection, credential_id: str) -> None:
    """Wait for the transactions that have locked a credential, and keep new ones out until this one ends."""
    connection.execute(text("SET LOCAL lock_timeout = 0"))
    connection.execute(_WAIT_FOR_WRITERS, {"id": credential_id})
