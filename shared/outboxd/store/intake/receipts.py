"""Receipts: the record that an idempotency key has made a message."""

from collections.abc import Collection

import msgspec
from sqlalchemy import Connection, text

from outboxd.intake.model import ScopedKey, StoredReceipt
from outboxd.store.db import rows_as, to_json

# Every writer of a receipt takes this first, so nobody ever waits on a receipt's row.
TRY_LOCK_KEY = "pg_try_advisory_xact_lock(hashtextextended(key, scope_id))"
LOCK_KEY = "pg_advisory_xact_lock(hashtextextended(key, scope_id))"


def _erased(key: str) -> str:
    """Return `erased.identifier` as SQL. A key that held a person's address is stored so, and stays used."""
    return f"'[erased:' || encode(sha256(convert_to({key}, 'UTF8')), 'hex') || ']'"


# For a row `c`. Erased keys sort together, so one lookup for each statement shows whether there are any.
KEY_WAS_ERASED = f"""(
    (SELECT true FROM receipts WHERE key > '[' AND key < ']' LIMIT 1) IS NOT NULL
    AND (SELECT true FROM receipts WHERE key = {_erased("c.key")} AND scope_id = c.scope_id) IS NOT NULL
)"""

_WANTED = "json_to_recordset(CAST(:keys AS json)) AS wanted(scope_id bigint, key text)"

_TRY_LOCK = text(f"SELECT scope_id, key FROM {_WANTED} WHERE {TRY_LOCK_KEY}")

_decode = msgspec.json.Decoder(list[StoredReceipt]).decode


def as_json(wanted: str) -> str:
    """Return a subquery that finds the receipts for `wanted`, which has the columns `scope_id` and `key`."""
    # The clock decides expiry, so the answer is the same whether or not pruning has run.
    return f"""(
        SELECT CAST(coalesce(json_agg(stored), '[]') AS text) FROM {wanted}, LATERAL (
            SELECT scope_id, wanted.key, message_id, accepted_at, expires_at <= now() OR fingerprint IS NULL AS expired,
                translate(encode(fingerprint, 'base64'), chr(10), '') AS fingerprint,
                (SELECT notification_id FROM messages WHERE id = message_id) AS notification_id
            FROM (
                SELECT * FROM receipts WHERE key = wanted.key AND scope_id = wanted.scope_id
                UNION ALL SELECT * FROM receipts WHERE key = {_erased("wanted.key")} AND scope_id = wanted.scope_id
                LIMIT 1
            ) receipt
        ) stored
    )"""


def from_json(found: str) -> dict[ScopedKey, StoredReceipt]:
    return {ScopedKey(receipt.scope_id, receipt.key): receipt for receipt in _decode(found)}


_FIND = text(f"SELECT {as_json(_WANTED)}")


def try_lock(connection: Connection, keys: Collection[ScopedKey]) -> set[ScopedKey]:
    """Lock the keys that no other transaction holds, and return them."""
    return set(rows_as(ScopedKey, connection.execute(_TRY_LOCK, {"keys": to_json(keys)})))


def find(connection: Connection, keys: Collection[ScopedKey]) -> dict[ScopedKey, StoredReceipt]:
    return from_json(connection.execute(_FIND, {"keys": to_json(keys)}).scalar_one())
