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

Answer = Receipt | OutboxdError


class Terms(NamedTuple):
    receipt_seconds: float
    token_messages_per_minute: int


def accept_new(connection: Connection, submissions: Sequence[Submission], terms: Terms) -> dict[int, Answer]:
    """The usual case, in one statement: a new key, and a caller with no quota that is still as it was last read.

    Returns those receipts by place. Every other submission needs `accept`.
    """
    per_minute = terms.token_messages_per_minute
    unmetered = {place: one for place, one in enumerate(submissions) if not quotas.limits_of(one.caller, per_minute)}
    answers = new_messages.write(connection, unmetered, terms.receipt_seconds)
    return {place: answer for place, answer in answers.items() if isinstance(answer, Receipt)}


def accept(connection: Connection, submissions: Sequence[Submission], terms: Terms) -> list[Answer]:
    """An answer for each submission, true once the transaction commits. It never waits for another's key."""
    busy = IdempotencyInProgress("Another attempt with this key is still running. Send this one again.", retry_after=1)
    answers: dict[int, Answer] = {}
    callers = credentials.lock(connection, {submission.caller.secret_hash for submission in submissions})
    authorized = {}
    for place, submission in enumerate(submissions):
        if caller := callers.get(submission.caller.secret_hash):
            try:
                authorized[place] = structs.replace(submission, caller=credentials.require_valid(caller))
            except OutboxdError as refusal:
                answers[place] = refusal

    # A retry replays whatever has changed since, and uses up no quota.
    answers |= _replay(connection, authorized)
    written = _write_metered(connection, {at: one for at, one in authorized.items() if at not in answers}, terms)
    # A new statement, for a new snapshot: the receipt that stopped an insert may be newer than that insert's.
    unwritten = {at: one for at, one in authorized.items() if at not in answers and not _is_receipt(written.get(at))}
    answers |= written | _replay(connection, unwritten)
    return [answers.get(place, busy) for place in range(len(submissions))]


def _replay(connection: Connection, submissions: Mapping[int, Submission]) -> dict[int, Answer]:
    stored = receipts.find(connection, {(one.caller.scope_id, one.key) for one in submissions.values()})
    answers: dict[int, Answer] = {}
    for place, one in submissions.items():
        if receipt := stored.get((one.caller.scope_id, one.key)):
            try:
                answers[place] = receipt.replay(one.caller, one.key, one.fingerprint)
            except OutboxdError as refusal:
                answers[place] = refusal
    return answers


def _write_metered(connection: Connection, submissions: Mapping[int, Submission], terms: Terms) -> dict[int, Answer]:
    limits = {at: quotas.limits_of(one.caller, terms.token_messages_per_minute) for at, one in submissions.items()}
    allowance = quotas.Allowance(connection, (limit for own in limits.values() for limit in own))
    answers = new_messages.write(connection, submissions, terms.receipt_seconds, lambda at: allowance.take(limits[at]))
    charged = Counter(limit.meter for at, answer in answers.items() if _is_receipt(answer) for limit in limits[at])
    for meter, count in charged.items():
        quotas.charge(connection, meter, count)
    return answers


def _is_receipt(answer: Answer | None) -> bool:
    return isinstance(answer, Receipt)
