"""Receipts: the record that an idempotency key has made a message."""

from collections.abc import Collection

from sqlalchemy import Connection, text

from outboxd.intake.model import ScopedKey, StoredReceipt
from outboxd.store.db import rows_as, to_json

# Every writer of a receipt takes this first, so nobody ever waits on a receipt's row.
TRY_LOCK_KEY = "pg_try_advisory_xact_lock(hashtextextended(key, scope_id))"

_WANTED = "json_to_recordset(CAST(:keys AS json)) AS wanted(scope_id bigint, key text)"

_TRY_LOCK = text(f"SELECT scope_id, key FROM {_WANTED} WHERE {TRY_LOCK_KEY}")

# The clock decides expiry, so the answer is the same whether or not pruning has run.
_FIND = text(f"""
    SELECT r.scope_id, r.key, message_id, accepted_at,
        expires_at <= now() OR fingerprint IS NULL AS expired, fingerprint
    FROM {_WANTED}, LATERAL (SELECT * FROM receipts WHERE key = wanted.key AND scope_id = wanted.scope_id LIMIT 1) r
""")


def try_lock(connection: Connection, keys: Collection[ScopedKey]) -> set[ScopedKey]:
    """Lock the keys that no other transaction holds, and return them."""
    return set(rows_as(ScopedKey, connection.execute(_TRY_LOCK, {"keys": to_json(keys)})))


def find(connection: Connection, keys: Collection[ScopedKey]) -> dict[ScopedKey, StoredReceipt]:
    found = rows_as(StoredReceipt, connection.execute(_FIND, {"keys": to_json(keys)}))
    return {ScopedKey(receipt.scope_id, receipt.key): receipt for receipt in found}
