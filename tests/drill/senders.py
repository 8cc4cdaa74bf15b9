"""Sends operations by each way in, and records what their senders were told."""

import contextlib
import time
from collections import deque
from datetime import UTC, datetime

from outboxd_client import ApiError, AsyncClient, Budget, Confirmed, MemoryDrafts
from tests.drill.history import BAIT, CAPPED, OVER_QUOTA
from tests.drill.smtp_sender import send_by_smtp

BUDGET = Budget(attempt_timeout=2)  # Short, so that a frozen API is retried while it still holds the first attempt.
# In place of an API's number: the second API, with the default timeout. It hears answers that come after a long wait.
PATIENT = 2
TEXT = "drill-mail-text"  # The body of every mail. No other field holds it.


class Senders:
    """Over HTTP it uses the Python client, with that client's own retries."""

    def __init__(self, stage):
        self._stage = stage
        self._clients = {
            (account, number): AsyncClient(front.route(api.process.url), key, drafts=MemoryDrafts(), budget=BUDGET)
            for account, key in stage.keys.items()
            for number, (front, api) in enumerate(zip(stage.fronts, stage.apis, strict=True))
        }
        for account, key in stage.keys.items():
            self._clients[account, PATIENT] = AsyncClient(stage.apis[1].process.url, key, drafts=MemoryDrafts())
        self.unconfirmed = {}  # By key.
        self.recent = deque(maxlen=500)  # The latest to be confirmed.
        self.confirmed = 0

    async def send(self, operations, api):
        """They must share their way in and their account. Over HTTP, returns the client's results."""
        first, results = operations[0], None
        keys, messages = [one.key for one in operations], [_message(one) for one in operations]
        client = self._clients[first.account, api]
        if first.way == "table":
            answers = [()] * len(keys) if await self._stage.table.insert(keys, messages) else [None] * len(keys)
        elif first.way == "smtp":
            message_id = await send_by_smtp(self._stage, first, messages[0])
            answers = [message_id and (message_id,)]
        else:
            results = await client.send_batch(messages, keys=keys)  # A batch of one goes as a single post.
            answers = [_receipt(result) for result in results]
            if first.stream == CAPPED and not answers[0] and getattr(results[0].problem, "status", None) == 429:
                first.first_result = first.first_result or OVER_QUOTA
        for operation, answer in zip(operations, answers, strict=True):
            self._record(operation, answer)
        return results

    async def look_up(self, message_id):
        """None while the API cannot say."""
        with contextlib.suppress(ApiError):
            return await self._clients["acme", 1].get_message(message_id)

    async def aclose(self):
        for sender in (*self._clients.values(), self._stage.table):
            await sender.aclose()

    def _record(self, operation, receipt):
        """A receipt is None if the call was not confirmed, and empty for a row of the table."""
        operation.first_result = operation.first_result or ("unconfirmed" if receipt is None else "confirmed")
        if receipt:
            operation.receipts.add(receipt)
        if not operation.confirmed_at and receipt is None:
            self.unconfirmed[operation.key] = operation
        elif not operation.confirmed_at:
            operation.confirmed_at = time.time()
            self.unconfirmed.pop(operation.key, None)
            self.recent.append(operation)
            self.confirmed += 1
        self._stage.journal.record(operation)


def _message(operation):
    message = {
        "to": operation.recipients[0],
        "bcc": operation.recipients[1:],
        "text": TEXT,
        "if_unsure": operation.if_unsure,
        "expires_in": operation.expires_in,
        "stream": operation.stream,
        "traceparent": operation.trace_id and f"00-{operation.trace_id}-00f067aa0ba902b7-01",
        "priority": "high" if BAIT in operation.key else None,
        "send_at": operation.send_at and datetime.fromtimestamp(operation.send_at, UTC).isoformat(),
    }
    return {name: value for name, value in message.items() if value}


def _receipt(result):
    return (result.receipt.id, result.receipt.notification_id) if isinstance(result, Confirmed) else None
