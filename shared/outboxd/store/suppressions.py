"""Addresses that an account no longer mails."""

from collections.abc import Sequence

from msgspec import Struct
from sqlalchemy import Connection, text

from outboxd.store.codec import to_json


class NewSuppression(Struct):
    account_id: int
    address: str
    cause: str
    message_id: str | None = None


_ADD = text("""
    INSERT INTO suppressions (account_id, address, cause, message_id)
    SELECT account_id, lower(address), cause, message_id
    FROM json_to_recordset(CAST(:rows AS json)) AS s(account_id int, address text, cause text, message_id uuid)
    ORDER BY 1, 2
    ON CONFLICT DO NOTHING
""")


def add(connection: Connection, suppressions: Sequence[NewSuppression]) -> None:
    """An address that is already suppressed keeps its first cause."""
    if suppressions:
        connection.execute(_ADD, {"rows": to_json(suppressions)})
