"""The hashes of people who were erased. They let a suppression match an address that is no longer stored."""

import re

from sqlalchemy import Connection, text

HASH_PREFIX = "erased:"
_HASH = re.compile(f"{HASH_PREFIX}[0-9a-f]{{64}}")


def is_hash(address: str) -> bool:
    return _HASH.fullmatch(address) is not None


def is_hash_sql(address: str) -> str:
    """Return `is_hash` as SQL. No address can start so, because a colon needs quotes."""
    return f"starts_with({address}, '{HASH_PREFIX}')"


def hash_of(address: str) -> str:
    """Return the SQL for an address's hash, given the SQL for the address. Stored hashes depend on every byte of it."""
    return f"('{HASH_PREFIX}' || encode(sha256(convert_to('outboxd ' || lower({address}), 'UTF8')), 'hex'))"


def stored_form(account_id: str, address: str) -> str:
    """Return the SQL for an address as an account's suppressions may hold it: in lower case, or as its hash."""
    return f"""coalesce(
        (SELECT hash FROM erased_addresses e
            WHERE hash = {hash_of(address)} AND coalesce(e.account_id = {account_id}, true) LIMIT 1),
        (SELECT known.address FROM suppressions known
            WHERE known.account_id = {account_id} AND known.address = {hash_of(address)} LIMIT 1),
        lower({address})
    )"""


_LOCK = text("SELECT pg_advisory_xact_lock(hashtext('outboxd address'), hashtext(lower(:address)))")
_STORED_FORM = text(f"SELECT {stored_form(':account_id', ':address')}")
_ADD = text(f"""
    INSERT INTO erased_addresses (hash, account_id) SELECT {hash_of(":address")}, :account_id
    ON CONFLICT DO NOTHING
""")


def lock(connection: Connection, address: str) -> None:
    """Make an erasure of this address come wholly before or after this transaction."""
    connection.execute(_LOCK, {"address": address})


def add(connection: Connection, address: str, account_id: int | None) -> None:
    lock(connection, address)
    connection.execute(_ADD, {"address": address, "account_id": account_id})


def as_stored(connection: Connection, account_id: int, address: str) -> str:
    """Return the address in lower case, or its hash if the person was erased."""
    return str(connection.scalar(_STORED_FORM, {"account_id": account_id, "address": address}))
