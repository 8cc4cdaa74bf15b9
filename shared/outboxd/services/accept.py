"""Accepts messages: gives each submission a new receipt, its earlier receipt, or an error."""

from collections import Counter
from collections.abc import Sequence

from msgspec import structs
from sqlalchemy import Connection

from outboxd.auth.principal import Principal
from outboxd.config.settings import Settings
from outboxd.errors import IdempotencyInProgress, OutboxdError
from outboxd.intake.admission import admit, replay
from outboxd.intake.model import NewMessage, Receipt, Submission
from outboxd.intake.quotas import Quota, QuotaLedger, quotas_of
from outboxd.services.authenticate import require_valid
from outboxd.store.db import ONE_STATEMENT, transaction
from outboxd.store.identity import credentials
from outboxd.store.intake import new_messages, quota_counters, receipts

# A larger message has its receipt looked up first, so that a retry is not uploaded to Postgres for nothing.
MAX_OPTIMISTIC_BYTES = 1024 * 1024

AcceptResult = Receipt | OutboxdError


@transaction(ONE_STATEMENT)
def accept_new(connection: Connection, submissions: Sequence[Submission], settings: Settings) -> dict[int, Receipt]:
    """Try the usual case in one statement: a new key, no quota and nothing wrong. Return those receipts by index.

    Pass every other submission to `accept`.
    """
    admitted = {}
    for index, one in enumerate(submissions):
        if one.size <= MAX_OPTIMISTIC_BYTES and not _quotas(one.principal, one, settings):
            try:
                admitted[index] = admit(one)
            except OutboxdError:
                continue
    return _insert(connection, submissions, admitted, settings)


def accept(connection: Connection, submissions: Sequence[Submission], settings: Settings) -> list[AcceptResult]:
    """Return a result for each submission. It never waits for a lock: a contested key gets IdempotencyInProgress."""
    # This lock is a write. So even a replay waits for the standby, which may not yet have the receipt that it finds.
    principals = credentials.lock(connection, {submission.principal.secret_hash for submission in submissions})
    keys = {submission.scoped_key for submission in submissions}
    # Lock first and read afterwards, so that a locked key with no receipt is certainly new.
    new_keys, stored = receipts.try_lock(connection, keys), receipts.find(connection, keys)
    quotas = {
        index: _quotas(principals[one.principal.secret_hash], one, settings)
        for index, one in enumerate(submissions)
        if one.scoped_key not in stored and one.principal.secret_hash in principals
    }
    ledger = QuotaLedger(quota_counters.lock(connection, {quota for own in quotas.values() for quota in own}))

    busy = IdempotencyInProgress("Another attempt with this key is still running. Send this one again.", retry_after=1)
    results: list[AcceptResult] = [busy] * len(submissions)
    admitted = {}
    for index, submission in enumerate(submissions):
        if (principal := principals.get(submission.principal.secret_hash)) is None:
            continue  # Its credential is being revoked.
        try:
            submission = structs.replace(submission, principal=require_valid(principal))
            if receipt := stored.get(submission.scoped_key):
                results[index] = replay(receipt, submission)
            elif submission.scoped_key in new_keys:
                message = admit(submission)
                ledger.take(quotas[index])
                admitted[index] = message
                new_keys.remove(submission.scoped_key)  # A repeat in this batch is retried, and finds the receipt.
        except OutboxdError as error:
            results[index] = error

    charges: Counter[str] = Counter()
    for index, new_receipt in _insert(connection, submissions, admitted, settings).items():
        results[index] = new_receipt
        charges.update(quota.counter for quota in quotas[index])
    quota_counters.charge(connection, charges)
    return results


def _quotas(principal: Principal, submission: Submission, settings: Settings) -> list[Quota]:
    return quotas_of(principal, submission.request.stream, settings.token_messages_per_minute)


def _insert(
    connection: Connection,
    submissions: Sequence[Submission],
    admitted: dict[int, tuple[NewMessage, bytes]],
    settings: Settings,
) -> dict[int, Receipt]:
    """Insert the admitted messages, and return a receipt, by index, for each that was written."""
    if not admitted:
        return {}
    secret_hashes = {submissions[index].principal.secret_hash for index in admitted}
    accepted_at, skipped = new_messages.insert(connection, admitted.values(), secret_hashes, settings.receipt_seconds)
    return {
        index: Receipt.of(message.id, message.notification_id, accepted_at)
        for index, (message, _) in admitted.items()
        if message.id not in skipped
    }
