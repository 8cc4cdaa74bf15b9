"""Decides what a batch of submissions is answered: a new receipt, an old one, or a refusal."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import structs
from sqlalchemy import Connection

from outboxd.errors import IdempotencyInProgress, OutboxdError
from outboxd.intake.model import Receipt, Submission
from outboxd.store.identity import credentials
from outboxd.store.intake import new_messages, quotas, receipts

AcceptResult = Receipt | OutboxdError


class AcceptSettings(NamedTuple):
    receipt_seconds: float
    token_messages_per_minute: int


def accept_new(
    connection: Connection, submissions: Sequence[Submission], settings: AcceptSettings
) -> dict[int, AcceptResult]:
    """The usual case, in one statement: a new key, and a caller with no quota that is still as it was last read.

    Returns those receipts by place. Every other submission needs `accept`.
    """
    per_minute = settings.token_messages_per_minute
    unmetered = {
        index: submission
        for index, submission in enumerate(submissions)
        if not quotas.limits_of(submission.principal, per_minute)
    }
    results = new_messages.write(connection, unmetered, settings.receipt_seconds)
    return {index: result for index, result in results.items() if isinstance(result, Receipt)}


def accept(connection: Connection, submissions: Sequence[Submission], settings: AcceptSettings) -> list[AcceptResult]:
    """An answer for each submission, true once the transaction commits. It never waits for another's key."""
    busy = IdempotencyInProgress("Another attempt with this key is still running. Send this one again.", retry_after=1)
    results: dict[int, AcceptResult] = {}
    principals = credentials.lock(connection, {submission.principal.secret_hash for submission in submissions})
    authorized = {}
    for index, submission in enumerate(submissions):
        if principal := principals.get(submission.principal.secret_hash):
            try:
                authorized[index] = structs.replace(submission, principal=credentials.require_valid(principal))
            except OutboxdError as refusal:
                results[index] = refusal

    # A retry replays whatever has changed since, and uses up no quota.
    results |= _replay(connection, authorized)
    written = _write_metered(
        connection, {index: submission for index, submission in authorized.items() if index not in results}, settings
    )
    # A new statement, for a new snapshot: the receipt that stopped an insert may be newer than that insert's.
    unwritten = {
        index: submission
        for index, submission in authorized.items()
        if index not in results and not _is_receipt(written.get(index))
    }
    results |= written | _replay(connection, unwritten)
    return [results.get(index, busy) for index in range(len(submissions))]


def _replay(connection: Connection, submissions: Mapping[int, Submission]) -> dict[int, AcceptResult]:
    stored = receipts.find(
        connection, {(submission.principal.scope_id, submission.key) for submission in submissions.values()}
    )
    results: dict[int, AcceptResult] = {}
    for index, submission in submissions.items():
        if receipt := stored.get((submission.principal.scope_id, submission.key)):
            try:
                results[index] = receipt.replay(submission.principal, submission.key, submission.fingerprint)
            except OutboxdError as refusal:
                results[index] = refusal
    return results


def _write_metered(
    connection: Connection, submissions: Mapping[int, Submission], settings: AcceptSettings
) -> dict[int, AcceptResult]:
    limits = {
        index: quotas.limits_of(submission.principal, settings.token_messages_per_minute)
        for index, submission in submissions.items()
    }
    allowance = quotas.QuotaLedger(connection, (limit for own in limits.values() for limit in own))
    results = new_messages.write(
        connection, submissions, settings.receipt_seconds, lambda index: allowance.take(limits[index])
    )
    charged = Counter(
        limit.meter for index, result in results.items() if _is_receipt(result) for limit in limits[index]
    )
    for meter, count in charged.items():
        quotas.charge(connection, meter, count)
    return results


def _is_receipt(result: AcceptResult | None) -> bool:
    return isinstance(result, Receipt)
