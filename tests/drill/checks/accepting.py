"""Invariants on what was accepted. Each yields the cases that break it."""

from collections import Counter


def one_message_per_key(history):
    keys = {operation.key for operation in history.operations}
    for key, count in Counter(message.key for message in history.messages).items():
        if count > (key in keys):
            yield f"{key} has {count} messages" if key in keys else f"{key} has a message, and nobody sent it"


def receipts_name_their_message(history):
    stored = {(message.key, message.id, message.notification_id) for message in history.messages}
    stored |= {(message.key, message.id) for message in history.messages}
    for operation in history.operations:
        for receipt in operation.receipts:
            if (operation.key, *receipt) not in stored:
                yield f"{operation.key} has a receipt for {receipt[0]}, which is not its message"


def committed_rows_become_messages(history):
    keys = {message.key for message in history.messages}
    for operation in history.operations:
        if operation.way == "table" and operation.confirmed_at and operation.key not in keys:
            yield f"{operation.key} has no message"


INVARIANTS = [one_message_per_key, receipts_name_their_message, committed_rows_become_messages]
