"""The people who may use the console and the admin API, and their sessions. Only hashes of secrets are stored."""

from datetime import datetime
from enum import StrEnum

from msgspec import Struct
from sqlalchemy import Connection, text

from outboxd.auth.principal import hash_secret, new_secret
from outboxd.errors import NotFound, Unauthorized, WrongState
from outboxd.store import audit

SESSION_SECONDS = 12 * 3600


class Role(StrEnum):
    VIEWER = "viewer"
    OPERATOR = "operator"


class Operator(Struct):
    name: str
    role: Role
    created_at: datetime
    revoked_at: datetime | None

    @property
    def actor(self) -> str:
        return f"{self.role}:{self.name}"

    @property
    def may_act(self) -> bool:
        return self.role == Role.OPERATOR


class NewOperator(Struct):
    name: str
    role: Role
    key: str


_SELECT = "SELECT name, role, created_at, revoked_at FROM operators"

_CREATE = text("INSERT INTO operators (name, role, secret_hash) VALUES (:name, :role, :hash) ON CONFLICT DO NOTHING")
_REVOKE = text("UPDATE operators SET revoked_at = now() WHERE name = :name AND revoked_at IS NULL")
_BY_KEY = text(f"{_SELECT} WHERE secret_hash = :hash AND revoked_at IS NULL")
_BY_SESSION = text(f"""
    {_SELECT} WHERE revoked_at IS NULL
        AND id = (SELECT operator_id FROM console_sessions WHERE secret_hash = :hash AND expires_at > now())
""")

_OPEN_SESSION = text(f"""
    WITH expired AS (DELETE FROM console_sessions WHERE expires_at < now())
    INSERT INTO console_sessions (secret_hash, operator_id, expires_at)
    SELECT :session_hash, id, now() + interval '{SESSION_SECONDS} seconds' FROM operators WHERE secret_hash = :hash
""")


def create(connection: Connection, name: str, role: Role, actor: str) -> NewOperator:
    key = new_secret("obo")
    if not connection.execute(_CREATE, {"name": name, "role": role.value, "hash": hash_secret(key)}).rowcount:
        raise WrongState(f"An operator named {name} exists. To replace the key, revoke it first.")
    audit.record(connection, actor, "operator.create", detail={"operator": name, "role": role})
    return NewOperator(name, role, key)


def revoke(connection: Connection, name: str, actor: str) -> None:
    """Their sessions end with the key."""
    if not connection.execute(_REVOKE, {"name": name}).rowcount:
        raise NotFound(f"No current operator is named {name}. See `outboxd operators list`.")
    audit.record(connection, actor, "operator.revoke", detail={"operator": name})


def list_all(connection: Connection) -> list[Operator]:
    return [Operator(*row) for row in connection.execute(text(f"{_SELECT} ORDER BY name, id"))]


def authenticate(connection: Connection, key: str) -> Operator:
    row = connection.execute(_BY_KEY, {"hash": hash_secret(key)}).first()
    if row is None:
        raise Unauthorized("This is not the key of a current operator. Make one with `outboxd operators create`.")
    return Operator(*row)


def sign_in(connection: Connection, key: str) -> str:
    """Returns the secret of a new session."""
    operator, session = authenticate(connection, key), new_secret("obs")
    connection.execute(_OPEN_SESSION, {"hash": hash_secret(key), "session_hash": hash_secret(session)})
    audit.record(connection, operator.actor, "console.sign_in")
    return session


def signed_in(connection: Connection, session: str) -> Operator | None:
    row = connection.execute(_BY_SESSION, {"hash": hash_secret(session)}).first()
    return Operator(*row) if row else None


def sign_out(connection: Connection, session: str) -> None:
    connection.execute(text("DELETE FROM console_sessions WHERE secret_hash = :hash"), {"hash": hash_secret(session)})
