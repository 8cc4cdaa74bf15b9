"""The console sessions of people who signed in through an issuer. Only hashes of secrets are stored."""

from datetime import datetime

from msgspec import Struct
from sqlalchemy import Connection, text

from outboxd.store.db import row_as, rows_as


class SsoSession(Struct):
    name: str
    subject: str
    groups: list[str]
    created_at: datetime
    expires_at: datetime


_SELECT = "SELECT name, subject, groups, created_at, expires_at FROM sso_sessions WHERE expires_at > now()"

_OPEN = text("""
    WITH expired AS (DELETE FROM sso_sessions WHERE expires_at < now())
    INSERT INTO sso_sessions (secret_hash, name, subject, groups, expires_at)
    VALUES (:hash, :name, :subject, :groups, now() + make_interval(secs => :seconds))
""")
_CLOSE_ALL = text("""
    DELETE FROM sso_sessions WHERE expires_at > now()
        AND subject IN (SELECT subject FROM sso_sessions WHERE lower(name) = lower(:person) OR subject = :person)
""")


def insert(
    connection: Connection, secret_hash: bytes, name: str, subject: str, groups: list[str], seconds: int
) -> None:
    session = {"hash": secret_hash, "name": name, "subject": subject, "groups": groups}
    connection.execute(_OPEN, session | {"seconds": seconds})


def find(connection: Connection, secret_hash: bytes) -> SsoSession | None:
    return row_as(SsoSession, connection.execute(text(f"{_SELECT} AND secret_hash = :hash"), {"hash": secret_hash}))


def list_all(connection: Connection) -> list[SsoSession]:
    return rows_as(SsoSession, connection.execute(text(f"{_SELECT} ORDER BY name, created_at")))


def delete(connection: Connection, secret_hash: bytes) -> None:
    connection.execute(text("DELETE FROM sso_sessions WHERE secret_hash = :hash"), {"hash": secret_hash})


def delete_all_of(connection: Connection, person: str) -> int:
    """End the sessions of the person with this name or subject, and return how many there were."""
    return connection.execute(_CLOSE_ALL, {"person": person}).rowcount
