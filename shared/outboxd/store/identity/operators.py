"""The people who may use the console and the admin API, and their sessions. Only hashes of secrets are stored."""

from datetime import datetime
from enum import StrEnum

from msgspec import Struct
from sqlalchemy import Connection, text

from outboxd.store.db import row_as, rows_as


class Role(StrEnum):
    """Each role may do all that those before it may."""

    VIEWER = "viewer"
    OPERATOR = "operator"
    ADMIN = "admin"


class Operator(Struct):
    name: str
    role: Role
    created_at: datetime
    revoked_at: datetime | None
    accounts: list[str] | None = None  # The only accounts that a viewer may see. None for all.
    by_sso: bool = False  # Signed in through the issuer, and has no key.

    @property
    def actor(self) -> str:
        """The name in the audit trail. The name of a key's holder has no colon, so the two kinds cannot be confused."""
        return f"{self.role}:sso:{self.name}" if self.by_sso else f"{self.role}:{self.name}"

    @property
    def may_act(self) -> bool:
        return self.role in (Role.OPERATOR, Role.ADMIN)

    @property
    def may_provision(self) -> bool:
        return self.role == Role.ADMIN


_SELECT = "SELECT name, role, created_at, revoked_at, accounts FROM operators"

_CREATE = text("""
    INSERT INTO operators (name, role, secret_hash, accounts) VALUES (:name, :role, :hash, :accounts)
    ON CONFLICT DO NOTHING
""")
_REVOKE = text("UPDATE operators SET revoked_at = now() WHERE name = :name AND revoked_at IS NULL")
_BY_KEY = text(f"{_SELECT} WHERE secret_hash = :hash AND revoked_at IS NULL")
_BY_SESSION = text(f"""
    {_SELECT} WHERE revoked_at IS NULL
        AND id = (SELECT operator_id FROM console_sessions WHERE secret_hash = :hash AND expires_at > now())
""")

_OPEN_SESSION = text("""
    WITH expired AS (DELETE FROM console_sessions WHERE expires_at < now())
    INSERT INTO console_sessions (secret_hash, operator_id, expires_at)
    SELECT :session_hash, id, now() + make_interval(secs => :seconds) FROM operators WHERE secret_hash = :hash
""")


def insert(connection: Connection, name: str, role: Role, key_hash: bytes, accounts: list[str] | None = None) -> bool:
    """Add an operator. Return False if a current one has this name."""
    operator = {"name": name, "role": role.value, "hash": key_hash, "accounts": accounts}
    return bool(connection.execute(_CREATE, operator).rowcount)


def revoke(connection: Connection, name: str) -> bool:
    return bool(connection.execute(_REVOKE, {"name": name}).rowcount)


def list_all(connection: Connection) -> list[Operator]:
    return rows_as(Operator, connection.execute(text(f"{_SELECT} ORDER BY name, id")))


def find_by_key(connection: Connection, key_hash: bytes) -> Operator | None:
    return row_as(Operator, connection.execute(_BY_KEY, {"hash": key_hash}))


def open_session(connection: Connection, key_hash: bytes, session_hash: bytes, seconds: int) -> None:
    connection.execute(_OPEN_SESSION, {"hash": key_hash, "session_hash": session_hash, "seconds": seconds})


def find_by_session(connection: Connection, session_hash: bytes) -> Operator | None:
    return row_as(Operator, connection.execute(_BY_SESSION, {"hash": session_hash}))


def close_session(connection: Connection, session_hash: bytes) -> None:
    connection.execute(text("DELETE FROM console_sessions WHERE secret_hash = :hash"), {"hash": session_hash})
