"""Addresses that an account no longer mails, in one stream or at all."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct
from sqlalchemy import Connection, text

from outboxd.delivery.results import CauseCode
from outboxd.store import erased_addresses
from outboxd.store.db import SEARCH, rows_as, to_json, transaction
from outboxd.store.erased_addresses import hash_of, is_hash_sql, stored_form

NO_STREAM = "-"  # In a filter, this selects the entries that stop all of the account's mail.


class NewSuppression(Struct):
    account_id: int
    address: str
    cause: str
    cause_code: CauseCode | None
    message_id: str | None = None
    stream: str | None = None


class Suppression(Struct):
    address: str  # Its hash, if the person was erased.
    stream: str | None  # None if it stops all of the account's mail.
    cause: str
    message_id: str | None  # Of the mail that was refused, bounced, complained of or unsubscribed from.
    created_at: datetime
    erased: bool

    @property
    def cursor(self) -> str:
        """Its place in a list, from which the next page starts."""
        return f"{self.address}/{self.stream}" if self.stream else self.address


class SuppressionFilter(NamedTuple):
    """Selects the entries of one account that meet every condition given."""

    account_id: int
    address: str | None = None  # Or a hash.
    stream: str | None = None  # Or NO_STREAM.
    domain: str | None = None
    cause: str | None = None  # A part of it, in any case.
    since: datetime | None = None
    until: datetime | None = None


def entries_of(account_id: str, address: str) -> str:
    """Return the SQL for an address's entries, those under its hash included. The arguments are SQL too.

    It is two index lookups. Given IN, the planner may read all of the account's entries.
    """
    lookup = f"SELECT *, ctid AS row_id FROM suppressions WHERE account_id = {account_id} AND address ="
    return f"({lookup} lower({address}) UNION ALL {lookup} {hash_of(address)})"


# The entries that stop the message `m` from going to the address `given`.
STOPPING = f"{entries_of('m.account_id', 'given')} entry WHERE entry.stream IN ('', m.stream)"

# A cause that a person or a provider wrote may name the person, so an erased entry gets one of these.
_ERASED_CAUSE = f"""CASE cause_code
    WHEN '{CauseCode.NO_SUCH_MAILBOX}' THEN 'no such mailbox' WHEN '{CauseCode.COMPLAINT}' THEN 'complained of spam'
    WHEN '{CauseCode.UNSUBSCRIBED}' THEN 'unsubscribed' ELSE 'the cause was erased'
END"""
_SHOWN = f"address, nullif(stream, '') AS stream, cause, message_id, created_at, {is_hash_sql('address')} AS erased"

_CONDITIONS = {
    "account_id": "account_id = :account_id",
    "address": f"address IN (lower(:address), {hash_of(':address')})",
    "stream": f"stream = coalesce(nullif(:stream, '{NO_STREAM}'), '')",
    "domain": "right(address, length(:domain) + 1) = '@' || lower(:domain)",
    "cause": "position(lower(:cause) IN lower(cause)) > 0",
    "since": "created_at >= :since",
    "until": "created_at < :until",
}

_ADD = text(f"""
    INSERT INTO suppressions (account_id, address, stream, cause, cause_code, message_id)
    SELECT account_id, stored, coalesce(stream, ''),
        CASE WHEN {is_hash_sql("stored")} THEN {_ERASED_CAUSE} ELSE cause END, cause_code, message_id
    FROM json_to_recordset(CAST(:rows AS json)) AS s(
        account_id int, address text, stream text, cause text, cause_code text, message_id uuid
    ), LATERAL (SELECT {stored_form("s.account_id", "s.address")} AS stored OFFSET 0) once
    ORDER BY 1, 2, 3
    ON CONFLICT DO NOTHING RETURNING address
""")

_ENTRIES = f"{entries_of(':account_id', ':address')} entry"
_REMOVE = text(f"""
    DELETE FROM suppressions WHERE ctid = ANY(ARRAY(
        SELECT row_id FROM {_ENTRIES} WHERE CAST(:stream AS text) IS NULL OR {_CONDITIONS["stream"]}
    )) RETURNING {_SHOWN}
""")


_WITHDRAW = text(f"""
    DELETE FROM suppressions WHERE ctid = ANY(ARRAY(
        SELECT row_id FROM messages m, unnest(m.addresses) given, LATERAL (
            SELECT row_id FROM {STOPPING} AND message_id = m.id AND cause_code = '{CauseCode.NO_SUCH_MAILBOX}' LIMIT 1
        ) found
        WHERE m.id = ANY(CAST(:ids AS uuid[]))
    ))
""")

_ERASE = text(f"""
    WITH gone AS (
        DELETE FROM suppressions WHERE address = lower(:address)
            AND account_id = ANY(ARRAY(SELECT id FROM accounts WHERE id = coalesce(:account_id, id)))
        RETURNING *
    ), kept AS (
        INSERT INTO suppressions (account_id, address, stream, cause, cause_code, message_id, created_at)
        SELECT account_id, {hash_of("address")}, stream, {_ERASED_CAUSE}, cause_code, message_id, created_at FROM gone
        ON CONFLICT DO NOTHING
    )
    SELECT count(*) FROM gone
""")


def add(connection: Connection, suppressions: Sequence[NewSuppression]) -> list[str]:
    """Insert suppressions, and return the new ones' addresses as stored. One that is there keeps its first cause."""
    return list(connection.scalars(_ADD, {"rows": to_json(suppressions)})) if suppressions else []


def remove(connection: Connection, account_id: int, address: str, stream: str | None) -> list[Suppression]:
    """Remove an address's entry for one stream, or else all of its entries. Return them."""
    parameters = {"account_id": account_id, "address": address, "stream": stream}
    return rows_as(Suppression, connection.execute(_REMOVE, parameters))


def erase(connection: Connection, address: str, account_id: int | None = None) -> int:
    """Replace an address by its hash, in one account or all, and return how many entries had it.

    The entries still match. Later ones are stored under the hash too, so call this even if there is none.
    """
    erased_addresses.add(connection, address, account_id)
    return int(connection.execute(_ERASE, {"address": address, "account_id": account_id}).scalar_one())


def search(
    connection: Connection, filters: SuppressionFilter, after: str = "", limit: int | None = None
) -> list[Suppression]:
    """Return a page of the matching entries, in order of address and stream. `after` is an entry's cursor."""
    place = re.fullmatch(r"(.*?)(?:/([\w.-]+))?", after, re.DOTALL)
    assert place
    statement = f"""
        SELECT {_SHOWN} FROM {_ENTRIES if filters.address else "suppressions entry"}
        WHERE {_where(filters._replace(address=None))} AND (address, stream) > (lower(:after), :after_stream)
        ORDER BY address, entry.stream LIMIT :limit
    """
    page = {"after": place[1], "after_stream": place[2] or "", "limit": limit}
    return rows_as(Suppression, connection.execute(text(statement), filters._asdict() | page))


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
