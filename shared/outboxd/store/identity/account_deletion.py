"""Closes an account, and deletes its rows through a database function that can delete no other account's."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct
from sqlalchemy import Connection, text

from outboxd.store.db import SEARCH, row_as, to_array, transaction
from outboxd.store.identity import credentials

# The function refuses to work unless the audit trail has this.
AUDIT_ACTION = "account.delete"


class AccountData(Struct):
    """What deleting an account removes."""

    account: str
    messages: int
    waiting: int  # Those of the messages that are queued, retrying, being sent or held.
    keys: int
    webhook_endpoints: int
    suppressions: int
    closed: bool  # An earlier deletion has begun.

    def figures(self) -> dict[str, str]:
        """Return the counts for people to read."""
        counts = {
            "Messages": self.messages,
            "Of those, still to be sent": self.waiting,
            "API keys": self.keys,
            "Webhook endpoints": self.webhook_endpoints,
            "Suppressions": self.suppressions,
        }
        return {label: f"{count:,}" for label, count in counts.items()}


class Owned(NamedTuple):
    """Rows that belong to an account, and the column that says so."""

    table: str
    link: str
    condition: str = "true"


# These go with their message, in one transaction.
OF_MESSAGES = ("outbox", "outcomes", "attempts", "contents", "message_id_headers", "erasures", "replayed", "audit")
# These go afterwards, each before the rows that it refers to.
OF_ACCOUNT = (
    Owned("jobs", "endpoint_id"),
    Owned("webhook_events", "endpoint_id"),
    Owned("receipts", "scope_id"),
    Owned("credentials", "scope_id", "parent_id IS NOT NULL"),
    Owned("credentials", "scope_id"),
    *(Owned(table, "account_id") for table in ("webhook_endpoints", "scopes", "suppressions", "breakers")),
    *(Owned(table, "account_id") for table in ("count_changes", "hourly_counts")),
)

_LINKED = {
    "account_id": "account_id = :id",
    "scope_id": "scope_id IN (SELECT id FROM scopes WHERE account_id = :id)",
    "endpoint_id": "endpoint_id IN (SELECT id FROM webhook_endpoints WHERE account_id = :id)",
}

_WAITING = """(
    (SELECT count(*) FROM outbox WHERE account_id = :id)
    + (SELECT count(*) FROM outcomes JOIN messages m ON m.id = message_id WHERE state = 'held' AND m.account_id = :id)
)"""
_ROOTS = f"FROM credentials WHERE {_LINKED['scope_id']} AND parent_id IS NULL AND revoked_at IS NULL"
_DATA = text(f"""
    SELECT name AS account, deleted_at IS NOT NULL AS closed, {_WAITING} AS waiting,
        (SELECT count(*) FROM messages WHERE account_id = :id) AS messages,
        (SELECT count(*) {_ROOTS} AND source IS NULL AND oauth_client IS NULL) AS keys,
        (SELECT count(*) FROM webhook_endpoints WHERE account_id = :id AND state <> 'removed') AS webhook_endpoints,
        (SELECT count(*) FROM suppressions WHERE account_id = :id) AS suppressions
    FROM accounts WHERE id = :id
""")

# The pause keeps workers from claiming its mail, and shows in `status` if the deletion is interrupted.
_CLOSE = text("""
    UPDATE accounts SET deleted_at = now(), paused_at = now(), pause_version = pause_version + 1,
        pause_reason = 'It is being deleted. If that has stopped, run `outboxd accounts delete` again.'
    WHERE id = :id AND deleted_at IS NULL
""")
_REVOKE = text(f"UPDATE credentials SET revoked_at = now() WHERE id IN (SELECT id {_ROOTS})")

_PURGE = "SELECT purge_account(:id, :table, :link, {versions})"


@transaction(SEARCH)
def data_of(connection: Connection, account_id: int) -> AccountData | None:
    return row_as(AccountData, connection.execute(_DATA, {"id": account_id}))


def stop_posts(connection: Connection, account_id: int) -> int:
    """Wait for the account's posts, and revoke all that could make another. Return how many messages are waiting."""
    for root in connection.scalars(text(f"SELECT id {_ROOTS} ORDER BY id"), {"id": account_id}).all():
        credentials.wait_for_writers(connection, root)
    connection.execute(_REVOKE, {"id": account_id})
    return int(connection.execute(text(f"SELECT {_WAITING}"), {"id": account_id}).scalar_one())


def close(connection: Connection, account_id: int) -> bool:
    """Mark the account as being deleted. Return False if it was already."""
    return bool(connection.execute(_CLOSE, {"id": account_id}).rowcount)


@transaction(SEARCH)
def message_ids(connection: Connection, account_id: int, limit: int) -> list[tuple[str, int]]:
    """Return some of the account's messages, each with its size."""
    statement = text("SELECT id, size FROM messages WHERE account_id = :id LIMIT :limit")
    return [(row.id, row.size) for row in connection.execute(statement, {"id": account_id, "limit": limit})]


def delete_messages(connection: Connection, account_id: int, ids: Sequence[str]) -> None:
    """Delete locked messages with all their rows."""
    parts = [(name, "message_id", "message_id") for name in OF_MESSAGES]
    for table, column, link in [*parts, ("messages", "id", "account_id")]:
        versions = f"ARRAY(SELECT ctid FROM {table} WHERE {column} = ANY(CAST(:ids AS uuid[])))"
        parameters = {"id": account_id, "table": table, "link": link, "ids": to_array(ids)}
        connection.execute(text(_PURGE.format(versions=versions)), parameters)


@transaction(SEARCH)
def row_versions(connection: Connection, account_id: int, owned: Owned, limit: int) -> Sequence[str]:
    rows = f"{owned.table} WHERE {_LINKED[owned.link]} AND {owned.condition}"
    statement = text(f"SELECT CAST(ctid AS text) FROM {rows} LIMIT :limit")
    return connection.scalars(statement, {"id": account_id, "limit": limit}).all()


def delete_rows(connection: Connection, account_id: int, owned: Owned, versions: Sequence[str]) -> None:
    parameters = {"id": account_id, "table": owned.table, "link": owned.link, "versions": list(versions)}
    connection.execute(text(_PURGE.format(versions="CAST(:versions AS tid[])")), parameters)


@transaction(SEARCH)
def delete_account(connection: Connection, account_id: int, name: str) -> None:
    """Delete the account's own row, the rows that cascade from it, and all that refers to it by name."""
    parameters = {"id": account_id, "name": name, "table": "accounts", "link": "id"}
    for statement in (
        "DELETE FROM sources WHERE account = :name",
        "UPDATE operators SET accounts = array_remove(accounts, :name) WHERE :name = ANY(accounts)",
        _PURGE.format(versions="ARRAY(SELECT ctid FROM accounts WHERE id = :id)"),
    ):
        connection.execute(text(statement), parameters)
