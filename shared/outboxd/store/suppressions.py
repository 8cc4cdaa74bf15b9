"""Addresses that an account no longer mails."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct
from sqlalchemy import Connection, text

from outboxd.delivery.results import CauseCode
from outboxd.store.db import SEARCH, rows_as, to_json, transaction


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


class SuppressionFilter(NamedTuple):
    """Selects the entries of one account that meet every condition given."""

    account_id: int
    address: str | None = None  # Or, with a leading @, a domain.
    cause: str | None = None  # A part of it, in any case.
    since: datetime | None = None
    until: datetime | None = None


_CONDITIONS = {
    "account_id": "account_id = :account_id",
    "address": """CASE WHEN starts_with(:address, '@') THEN right(address, length(:address)) = lower(:address)
        ELSE address = lower(:address) END""",
    "cause": "position(lower(:cause) IN lower(cause)) > 0",
    "since": "created_at >= :since",
    "until": "created_at < :until",
}

_ADD = text("""
    INSERT INTO suppressions (account_id, address, cause, cause_code, message_id)
    SELECT account_id, lower(address), cause, cause_code, message_id
    FROM json_to_recordset(CAST(:rows AS json))
        AS s(account_id int, address text, cause text, cause_code text, message_id uuid)
    ORDER BY 1, 2
    ON CONFLICT DO NOTHING RETURNING address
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


def add(connection: Connection, suppressions: Sequence[NewSuppression]) -> list[str]:
    """Insert suppressions, and return the addresses that are new. One that is already there keeps its first cause."""
    return list(connection.scalars(_ADD, {"rows": to_json(suppressions)})) if suppressions else []


def remove(connection: Connection, account_id: int, address: str) -> bool:
    return connection.execute(_REMOVE, {"account_id": account_id, "address": address}).rowcount > 0


def search(
    connection: Connection, account_id: int, address: str | None = None, after: str = "", limit: int | None = None
) -> list[Suppression]:
    """Return one address's entry or, with no address, a page of entries in order of address."""
    parameters = {"account_id": account_id, "address": address, "after": after, "limit": limit}
    return rows_as(Suppression, connection.execute(_FIND if address else _PAGE, parameters))


@transaction(SEARCH)
def matching(connection: Connection, filters: SuppressionFilter, after: str, limit: int | None) -> list[Suppression]:
    """Return a page of the matching entries, in order of address."""
    statement = f"{_SHOWN} AND {_where(filters)} AND address > lower(:after) ORDER BY address LIMIT :limit"
    return rows_as(
        Suppression, connection.execute(text(statement), filters._asdict() | {"after": after, "limit": limit})
    )


@transaction(SEARCH)
def count_by_cause(connection: Connection, filters: SuppressionFilter) -> dict[str, int]:
    """Return how many matching entries have each cause, the most common first."""
    statement = f"SELECT cause, count(*) FROM suppressions WHERE {_where(filters)} GROUP BY 1 ORDER BY 2 DESC, 1"
    return {row[0]: row[1] for row in connection.execute(text(statement), filters._asdict())}


@transaction(SEARCH)
def remove_matching(connection: Connection, filters: SuppressionFilter) -> int:
    return connection.execute(text(f"DELETE FROM suppressions WHERE {_where(filters)}"), filters._asdict()).rowcount


def _where(filters: SuppressionFilter) -> str:
    return " AND ".join(_CONDITIONS[name] for name, value in filters._asdict().items() if value is not None)


def withdraw(connection: Connection, message_ids: Sequence[str]) -> None:
    """Remove the suppressions that refusals of these messages made."""
    if message_ids:
        connection.execute(_WITHDRAW, {"ids": message_ids})
