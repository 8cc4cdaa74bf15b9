"""Receipts: the proof that a key has made a message."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, text

from outboxd.auth.principal import Principal
from outboxd.errors import IdempotencyConflict, IdempotencyExpired, ReceiptNotFound, Unavailable
from outboxd.intake import idempotency
from outboxd.intake.model import Receipt
from outboxd.store.db.sql import to_json

# Every writer of a receipt takes this first, so nobody ever waits on a receipt's row.
TRY_LOCK_KEY = "pg_try_advisory_xact_lock(hashtextextended(key, scope_id))"

ScopedKey = tuple[int, str]


class StoredReceipt(NamedTuple):
    message_id: str
    accepted_at: datetime
    expired: bool
    fingerprint: bytes | None

    def present(self, principal: Principal, key: str) -> Receipt:
        if self.expired:
            raise IdempotencyExpired(self.message_id)
        return Receipt.of(self.message_id, idempotency.notification_id(principal.scope, key), self.accepted_at)

    def replay(self, principal: Principal, key: str, fingerprint: bytes) -> Receipt:
        receipt = self.present(principal, key)
        if self.fingerprint == fingerprint:
            return receipt
        if self.fingerprint and not self.fingerprint.startswith(idempotency.FINGERPRINT_VERSION):
            # A newer release wrote it. We can call this neither a replay nor a conflict, and that release can.
            raise Unavailable("This key was accepted by a newer release, whose fingerprint this one cannot compare.")
        raise IdempotencyConflict("This key was used for a different message. A new message needs a new key.")


# The clock decides expiry, so the answer is the same whether or not pruning has run.
_FIND = text("""
    SELECT wanted.scope_id, wanted.key, r.message_id, r.accepted_at,
        r.expires_at <= now() OR r.fingerprint IS NULL, r.fingerprint
    FROM json_to_recordset(CAST(:keys AS json)) AS wanted(scope_id bigint, key text),
    LATERAL (SELECT * FROM receipts WHERE key = wanted.key AND scope_id = wanted.scope_id LIMIT 1) r
""")


def find(connection: Connection, keys: Collection[ScopedKey]) -> dict[ScopedKey, StoredReceipt]:
    if not keys:
        return {}
    rows = connection.execute(_FIND, {"keys": to_json([{"scope_id": scope, "key": key} for scope, key in keys])})
    return {(scope_id, key): StoredReceipt(*stored) for scope_id, key, *stored in rows.all()}


def look_up(connection: Connection, principal: Principal, key: str) -> Receipt:
    stored = find(connection, [(principal.scope_id, key)]).get((principal.scope_id, key))
    if stored is None:
        raise ReceiptNotFound("No receipt has this key yet. An attempt may still commit: post again to settle it.")
    return stored.present(principal, key)
