"""Addresses that an account no longer mails."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct
from sqlalchemy import Connection, text

from outboxd.delivery.results import CauseCode
from outboxd.store.db import rows_as, to_json


class NewSuppression(Struct):
    account_id: int
    address: str
    cause: str
    cause_code: CauseCode | None
    message_id: str | None = None


class Suppression(Struct):
    address: str
    cause: str
    message_id: str | None  # Of the mail that was refused, bounced or complained of.
    created_at: datetime


_ADD = text("""
    INSERT INTO suppressions (account_id, address, cause, cause_code, message_id)
    SELECT account_id, lower(address), cause, cause_code, message_id
    FROM json_to_recordset(CAST(:rows AS json))
        AS s(account_id int, address text, cause text, cause_code text, message_id uuid)
    ORDER BY 1, 2
    ON CONFLICT DO NOTHING
""")

_SHOWN = "SELECT address, cause, message_id, created_at FROM suppressions WHERE account_id = :account_id"
_FIND = text(f"{_SHOWN} AND address = lower(:address)")
_PAGE = text(f"{_SHOWN} AND address > :after ORDER BY address LIMIT :limit")
_REMOVE = text("DELETE FROM suppressions WHERE account_id = :account_id AND address = lower(:address)")
_WITHDRAW = text(f"""
    DELETE FROM suppressions WHERE ctid = ANY(ARRAY(
        SELECT found.ctid FROM messages m, unnest(m.addresses) given, LATERAL (
            SELECT ctid FROM suppressions WHERE account_id = m.account_id AND address = lower(given)
                AND message_id = m.id AND cause_code = '{CauseCode.NO_SUCH_MAILBOX}' LIMIT 1
        ) found
        WHERE m.id = ANY(CAST(:ids AS uuid[]))
    ))
""")


def add(connection: Connection, suppressions: Sequence[NewSuppression]) -> int:
    """Insert suppressions, and return how many are new. An address that is already there keeps its first cause."""
    return connection.execute(_ADD, {"rows": to_json(suppressions)}).rowcount if suppressions else 0


def remove(connection: Connection, account_id: int, address: str) -> bool:
    return connection.execute(_REMOVE, {"account_id": account_id, "address": address}).rowcount > 0


def search(
    connection: Connection, account_id: int, address: str | None = None, after: str = "", limit: int | None = None
) -> list[Suppression]:
    """Return one address's entry or, with no address, a page of entries in order of address."""
    parameters = {"account_id": account_id, "address": address, "after": after, "limit": limit}
    return rows_as(Suppression, connection.execute(_FIND if address else _PAGE, parameters))


def withdraw(connection: Connection, message_ids: Sequence[str]) -> None:
    """Remove the suppressions that refusals of these messages made."""
    if message_ids:
        connection.execute(_WITHDRAW, {"ids": message_ids})
