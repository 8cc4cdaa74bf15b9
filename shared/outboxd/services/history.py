"""Lets a client read its own messages and receipts."""

from sqlalchemy import Connection

from outboxd.delivery.attempts import RecipientResult
from outboxd.delivery.client_text import UNAVAILABLE, cause_for_client, reply_for_client
from outboxd.delivery.results import Result
from outboxd.errors import ReceiptNotFound
from outboxd.intake.admission import receipt_of
from outboxd.intake.model import Receipt, ScopedKey
from outboxd.services.authenticate import authenticate, authorize
from outboxd.store.db import SEARCH, transaction
from outboxd.store.intake import receipts
from outboxd.store.reports import messages
from outboxd.store.reports.message_filter import MessageFilter
from outboxd.store.reports.messages import AttemptView, MessagePage, MessageSummary, MessageView


@transaction(SEARCH)
def list_messages(
    connection: Connection, secret_hash: bytes, filters: MessageFilter, limit: int, cursor: str | None
) -> MessagePage:
    page = messages.search(connection, filters, limit, cursor, authenticate(connection, secret_hash).scope_id)
    for message in page.messages:
        _hide_connection_in_causes(message)
    return page


def get_message(connection: Connection, secret_hash: bytes, message_id: str) -> MessageView:
    return client_view(connection, message_id, authenticate(connection, secret_hash).scope_id)


def client_view(connection: Connection, message_id: str, scope_id: int) -> MessageView:
    """Return a message as its client may see it: without what providers said about their hosts and our connection."""
    message = messages.view(connection, message_id, scope_id)
    _hide_connection_in_causes(message)
    domains = {address.rpartition("@")[2] for address in (message.sender, *(one.address for one in message.recipients))}
    for attempt in message.attempts:
        answers: list[AttemptView | RecipientResult] = [attempt, *attempt.recipients]
        for one in answers:
            if one.reply:
                one.reply = UNAVAILABLE if one.result is Result.UNAVAILABLE else reply_for_client(one.reply, domains)
    return message


def get_receipt(connection: Connection, secret_hash: bytes, key: str) -> Receipt:
    """Return a key's receipt, once it is durable.

    A commit whose wait for the standby was cut short is visible all the same. `authorize` locks a row, which is a
    write, so this transaction's commit waits until the standby has everything before it.
    """
    principal = authorize(connection, secret_hash)
    for stored in receipts.find(connection, [ScopedKey(principal.scope_id, key)]).values():
        return receipt_of(stored, principal)
    raise ReceiptNotFound("This idempotency key has no receipt yet. To be sure, post the same message again.")


def _hide_connection_in_causes(message: MessageSummary) -> None:
    """The query has hidden the causes whose code says so. This hides the rest."""
    message.cause = cause_for_client(message.cause)
    for recipient in message.recipients:
        recipient.cause = cause_for_client(recipient.cause)
