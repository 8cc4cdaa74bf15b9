"""Lets a client read its own messages and receipts."""

from sqlalchemy import Connection

from outboxd.errors import ReceiptNotFound
from outboxd.intake.admission import receipt_of
from outboxd.intake.model import Receipt, ScopedKey
from outboxd.services.authenticate import authenticate
from outboxd.store.db import SEARCH, transaction
from outboxd.store.intake import receipts
from outboxd.store.reports import messages
from outboxd.store.reports.message_filter import MessageFilter
from outboxd.store.reports.messages import MessagePage, MessageView


@transaction(SEARCH)
def list_messages(
    connection: Connection, secret_hash: bytes, filters: MessageFilter, limit: int, cursor: str | None
) -> MessagePage:
    return messages.search(connection, filters, limit, cursor, authenticate(connection, secret_hash).scope_id)


def get_message(connection: Connection, secret_hash: bytes, message_id: str) -> MessageView:
    return messages.view(connection, message_id, authenticate(connection, secret_hash).scope_id)


def get_receipt(connection: Connection, secret_hash: bytes, key: str) -> Receipt:
    principal = authenticate(connection, secret_hash)
    for stored in receipts.find(connection, [ScopedKey(principal.scope_id, key)]).values():
        return receipt_of(stored, principal)
    raise ReceiptNotFound("No receipt has this key yet. An attempt may still commit: post again to settle it.")
