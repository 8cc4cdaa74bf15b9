"""Every column that erasure rewrites. The database function `redact` allows the same ones.

Contents are deleted, and suppressions and accounts' lists have their own statements. A test fails for a text column
that is in none of these and has no stated reason to be left alone.
"""

from typing import NamedTuple

_IDS = "ANY(CAST(:ids AS uuid[]))"
_ACCOUNT_OF_SCOPE = "(SELECT account_id FROM scopes WHERE id = t.scope_id)"
_ACCOUNT_OF_MESSAGE = "(SELECT account_id FROM messages WHERE id = t.message_id)"
ACCOUNT_OF_AUDIT_ENTRY = """coalesce(
    CAST(detail->>'account_id' AS int), (SELECT id FROM accounts WHERE name = detail->>'account')
)"""


class Place(NamedTuple):
    """Some columns of a table. The fields after those two are SQL, in which the table is `t`."""

    table: str
    columns: tuple[str, ...]
    account: str = "NULL"  # The account that a row belongs to, if any.
    message: str = "NULL"  # The message that it belongs to, if any.
    of_messages: str = "false"  # Whether it belongs to one of the messages in :ids.
    searched: str = "true"  # The rows in which to look for the person. The others can only repeat their message.
    typed: bool = False  # People write here, so a full name is searched for too.


def _of_message(table: str, *columns: str, message: str = "t.message_id") -> Place:
    return Place(table, columns, _ACCOUNT_OF_MESSAGE, message, f"{message} = {_IDS}")


_MESSAGES = _of_message("messages", "key", "sender", "addresses", "metadata", message="t.id")
_AUDIT = _of_message("audit", "reason", "detail")

# A message's own rows: what its sender asked for, and what happened to it. They say which messages to lock.
ASKED_FOR = (_MESSAGES._replace(account="t.account_id"), _of_message("message_id_headers", "header"))
HAPPENED = (
    _of_message("outcomes", "cause", "recipients")._replace(searched="state <> 'sent'"),
    _of_message("attempts", "reply", "recipients", "provider_message_id")._replace(
        searched="(result <> 'sent' OR strpos(reply, '@') > 0)"
    ),
    _AUDIT._replace(searched="action NOT IN ('accept', 'event') AND message_id IS NOT NULL", typed=True),
)

# These are searched under those locks. The rows that workers write most often come last, to be locked least long.
OTHERS = (
    _of_message("receipts", "key")._replace(account=_ACCOUNT_OF_SCOPE),
    _of_message("webhook_events", "payload", "last_reply")._replace(
        account="(SELECT account_id FROM webhook_endpoints WHERE id = t.endpoint_id)"
    ),
    Place("audit", _AUDIT.columns, ACCOUNT_OF_AUDIT_ENTRY, searched="message_id IS NULL", typed=True),
    Place("runs", ("reason", "selection", "idempotency_key"), typed=True),
    Place("previews", ("document",)),
    Place("scopes", ("user_name",), "t.account_id", "NULL", f"id IN (SELECT scope_id FROM messages WHERE id = {_IDS})"),
    Place("credentials", ("reply_to",), _ACCOUNT_OF_SCOPE),
    _of_message("suppressions", "cause")._replace(account="t.account_id"),
    Place("accounts", ("pause_reason",), "t.id", typed=True),
    Place("webhook_endpoints", ("last_reply",), "t.account_id"),
    Place("sources", ("error", "retry_reason", "listed"), "(SELECT id FROM accounts WHERE name = t.account)"),
    Place("providers", ("pause_reason",), typed=True),
    Place("workers", ("providers",)),
    Place("breakers", ("sender", "state"), "nullif(t.account_id, 0)"),
)
