"""Accepts messages: gives each submission a new receipt, its earlier receipt, or an error."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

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


class _Admitted(NamedTuple):
    submission: Submission
    message: NewMessage
    content: bytes
    quotas: list[Quota]


@transaction(ONE_STATEMENT)
def accept_quickly(connection: Connection, submissions: Sequence[Submission], settings: Settings) -> list[AcceptResult]:
    """Settle the usual cases in one statement: a replay, or a new message with nothing wrong and quota to spare.

    Every other submission gets IdempotencyInProgress, and must be passed to `accept`.
    """
    admitted = {}
    for index, one in enumerate(submissions):
        if one.size <= MAX_OPTIMISTIC_BYTES:
            try:
                admitted[index] = _Admitted(
                    one, *admit(one, settings.public_url), _quotas(one.principal, one, settings)
                )
            except OutboxdError:
                continue
    results = unsettled(submissions)
    _insert(connection, admitted, results, settings)
    return results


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

    results, admitted = unsettled(submissions), {}
    for index, submission in enumerate(submissions):
        if (principal := principals.get(submission.principal.secret_hash)) is None:
            continue  # Its credential is being revoked.
        try:
            submission = structs.replace(submission, principal=require_valid(principal))
            if receipt := stored.get(submission.scoped_key):
                results[index] = replay(receipt, submission)
            elif submission.scoped_key in new_keys:
                message, content = admit(submission, settings.public_url)
                ledger.take(quotas[index])
                admitted[index] = _Admitted(submission, message, content, quotas[index])
                new_keys.remove(submission.scoped_key)  # A repeat in this batch is retried, and finds the receipt.
        except OutboxdError as error:
            results[index] = error
    _insert(connection, admitted, results, settings)
    return results


def unsettled(submissions: Sequence[Submission]) -> list[AcceptResult]:
    busy = IdempotencyInProgress(
        "Another request with this idempotency key is still under way. Send this one again.", retry_after=1
    )
    return [busy] * len(submissions)


def _quotas(principal: Principal, submission: Submission, settings: Settings) -> list[Quota]:
    return quotas_of(principal, submission.request.stream, settings.token_messages_per_minute)


def _insert(
    connection: Connection, admitted: dict[int, _Admitted], results: list[AcceptResult], settings: Settings
) -> None:
    """Insert the admitted messages, and set the result of each that was written or that has an earlier receipt."""
    if not admitted:
        return
    messages, secret_hashes, quotas = [], set(), []
    for submission, message, content, own_quotas in admitted.values():
        messages.append((message, content))
        secret_hashes.add(submission.principal.secret_hash)
        if own_quotas:
            message.counters = [quota.counter for quota in own_quotas]
            quotas += own_quotas
    inserted = new_messages.insert(connection, messages, secret_hashes, Counter(quotas), settings.receipt_seconds)
    for index, (submission, message, _, _) in admitted.items():
        if message.id not in inserted.skipped:
            results[index] = Receipt.of(message.id, message.notification_id, inserted.accepted_at)
        elif stored := inserted.receipts.get(submission.scoped_key):
            try:
                results[index] = replay(stored, submission)
            except OutboxdError as error:
                results[index] = error
