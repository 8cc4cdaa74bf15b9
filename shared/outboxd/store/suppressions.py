"""Addresses that an account no longer mails."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct
from sqlalchemy import Connection, text

from outboxd.store import audit
from outboxd.store.db.sql import to_json


class NewSuppression(Struct):
    account_id: int
    address: str
    cause: str
    message_id: str | None = None


class Suppression(Struct):
    address: str
    cause: str
    message_id: str | None  # Of the mail that was refused, bounced or complained of.
    created_at: datetime


_ADD = text("""
    INSERT INTO suppressions (account_id, address, cause, message_id)
    SELECT account_id, lower(address), cause, message_id
    FROM json_to_recordset(CAST(:rows AS json)) AS s(account_id int, address text, cause text, message_id uuid)
    ORDER BY 1, 2
    ON CONFLICT DO NOTHING
""")

_SHOWN = "SELECT address, cause, message_id, created_at FROM suppressions WHERE account_id = :account_id"
_FIND = text(f"{_SHOWN} AND address = lower(:address)")
_PAGE = text(f"{_SHOWN} AND address > :after ORDER BY address LIMIT :limit")
_REMOVE = text("DELETE FROM suppressions WHERE account_id = :account_id AND address = lower(:address)")


def add(connection: Connection, suppressions: Sequence[NewSuppression]) -> int:
    """Returns how many are new. An address that is already suppressed keeps its first cause."""
    return connection.execute(_ADD, {"rows": to_json(suppressions)}).rowcount if suppressions else 0


def add_by_hand(connection: Connection, actor: str, account_id: int, addresses: Sequence[str], cause: str) -> int:
    added = add(connection, [NewSuppression(account_id, address, cause) for address in addresses])
    if added:
        detail = {"account_id": account_id, "addresses": addresses}
        audit.record(connection, actor, "suppression.add", reason=cause, detail=detail)
    return added


def remove(connection: Connection, actor: str, account_id: int, address: str) -> bool:
    """Whether it was suppressed. Mail that was already stopped stays so until it is replayed."""
    entry = {"account_id": account_id, "address": address}
    if removed := connection.execute(_REMOVE, entry).rowcount > 0:
        audit.record(connection, actor, "suppression.remove", detail=entry)
    return removed


def find(connection: Connection, account_id: int, address: str) -> list[Suppression]:
    """One or none."""
    return [Suppression(*row) for row in connection.execute(_FIND, {"account_id": account_id, "address": address})]


def page(connection: Connection, account_id: int, after: str, limit: int | None) -> list[Suppression]:
    """In order of address."""
    rows = connection.execute(_PAGE, {"account_id": account_id, "after": after, "limit": limit})
    return [Suppression(*row) for row in rows]
