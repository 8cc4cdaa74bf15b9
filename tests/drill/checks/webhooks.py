"""Invariants on what the applications were told."""

from tests.drill.history import SUBSCRIPTIONS


def every_outcome_is_told(history):
    for operation, message in history.stored:
        for address, state in message.recipients.items():
            outcome = message.state if state == "pending" else state
            wanted = outcome in SUBSCRIPTIONS[operation.account]
            if wanted and not any(webhook.type == outcome for webhook in history.webhooks_about[address]):
                yield f"{address} is {outcome}, and no webhook said so"


def no_webhook_is_invented(history):
    by_address = {address: message for message in history.messages for address in message.recipients}
    for webhook in history.webhooks:
        message = by_address.get(webhook.address)
        if not (webhook.well_signed and message and message.id == webhook.message_id):
            yield f"a webhook for {webhook.address} has a wrong signature or message: {webhook}"
        elif not _was_true(history, webhook, message):
            yield f"a webhook said that {webhook.address} was {webhook.type}"


def webhooks_carry_their_trace(history):
    for operation in history.operations:
        for address in operation.recipients:
            if any(webhook.trace_id != operation.trace_id for webhook in history.webhooks_about[address]):
                yield f"a webhook for {address} does not have the trace {operation.trace_id}"


def _was_true(history, webhook, message):
    if webhook.type == "sent":  # The provider's record decides, and not outboxd's.
        return any(copy.at <= webhook.at for copy in history.copies_to[webhook.address])
    if webhook.type == "failed":
        return message.recipients[webhook.address] == "failed" or webhook.address in history.refused
    return any(change.after == webhook.type for change in history.changes_of[message.key])


INVARIANTS = [every_outcome_is_told, no_webhook_is_invented, webhooks_carry_their_trace]
