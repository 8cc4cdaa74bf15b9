"""Deletes an account: closes it in one transaction, then removes its data in short ones. A repeat does the rest."""

import time
from collections.abc import Iterator, Sequence

from sqlalchemy import Connection

from outboxd.errors import WrongState, require_text
from outboxd.oncall.context import AdminContext
from outboxd.oncall.formatting import counted
from outboxd.runtime.chunks import chunks
from outboxd.store import audit, retention
from outboxd.store.db import SEARCH, transaction
from outboxd.store.identity import account_deletion, accounts
from outboxd.store.identity.account_deletion import AccountData
from outboxd.store.identity.accounts import Account
from outboxd.store.queue import deliveries

ROWS_PER_SEARCH = 100_000
ATTEMPT_WAIT_SECONDS = 10.0
ATTEMPT_POLL_SECONDS = 0.2


def preview(context: AdminContext, name: str) -> AccountData:
    return _data_of(context, context.database.run(context.account, name))


def delete(context: AdminContext, name: str, cancel_waiting: bool, reason: str | None = None) -> AccountData:
    """Delete the account, and return what it had. Unless `cancel_waiting`, refuse if it has mail still to send."""
    run, reason = context.database.run, reason and require_text("reason", reason)
    account = run(context.account, name)
    data = _data_of(context, account)
    run(_close, context.actor, account, data, cancel_waiting, reason)
    _delete_messages(context, account)
    for owned in account_deletion.OF_ACCOUNT:
        while versions := run(account_deletion.row_versions, account.id, owned, ROWS_PER_SEARCH):
            for batch in chunks(versions, retention.BATCH_ROWS):
                run(account_deletion.delete_rows, account.id, owned, batch)
    run(account_deletion.delete_account, account.id, account.name)
    return data


def _data_of(context: AdminContext, account: Account) -> AccountData:
    if data := context.database.run(account_deletion.data_of, account.id):
        return data
    raise accounts.not_found(account.name)


@transaction(SEARCH)
def _close(
    connection: Connection, actor: str, account: Account, data: AccountData, cancel_waiting: bool, reason: str | None
) -> None:
    is_first = account_deletion.close(connection, account.id)
    waiting = account_deletion.stop_posts(connection, account.id)
    if not is_first:
        return
    if waiting and not cancel_waiting:
        raise WrongState(
            f"The account has {counted(waiting)} still to send, so nothing was deleted. "
            "Let that mail go first, or cancel it with --cancel-waiting (cancel_waiting=true in the admin API)."
        )
    detail = {"deleted_account": account.name, "deleted_account_id": account.id, "messages": data.messages}
    audit.record(connection, actor, account_deletion.AUDIT_ACTION, reason, detail | {"cancelled": waiting})


def _delete_messages(context: AdminContext, account: Account) -> None:
    run, deadline = context.database.run, time.monotonic() + ATTEMPT_WAIT_SECONDS
    while found := run(account_deletion.message_ids, account.id, ROWS_PER_SEARCH):
        if sum(run(_delete_unless_being_sent, account.id, batch) for batch in _batches(found)):
            continue
        if time.monotonic() > deadline:
            raise WrongState(
                f"The account is closed, but {counted(len(found))} of it may be going out now. "
                "Delete it again once those attempts have ended.",
                retry_after=1,
            )
        time.sleep(ATTEMPT_POLL_SECONDS)


def _batches(sized: list[tuple[str, int]]) -> Iterator[list[str]]:
    for left in chunks(sized, retention.BATCH_ROWS):
        while left:
            fit = retention.how_many_fit(size for _, size in left)
            yield [message_id for message_id, _ in left[:fit]]
            left = left[fit:]


def _delete_unless_being_sent(connection: Connection, account_id: int, message_ids: Sequence[str]) -> int:
    being_sent = deliveries.lock_and_find_started(connection, message_ids)
    idle = [message_id for message_id in message_ids if message_id not in being_sent]
    account_deletion.delete_messages(connection, account_id, idle)
    return len(idle)
