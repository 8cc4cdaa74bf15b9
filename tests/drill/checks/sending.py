"""Invariants on what was sent."""

from tests.drill.history import ROUTED, UNFINISHED


def nothing_is_lost(history):
    for operation, message in history.stored:
        if message.state in UNFINISHED:
            yield f"{message.key} is still {message.state}"
            continue
        for address in operation.recipients:
            state, copies = message.recipients.get(address), len(history.copies_to[address])
            if state == "sent":
                accounted_for = copies > 0
            elif state == "failed":
                accounted_for = message.state != "sent"
            elif state == "expired":
                accounted_for = message.state == "expired" and operation.expires_in
            elif state == "cancelled":
                accounted_for = message.state == "cancelled" and history.asked(message.key, "cancel")
            else:
                accounted_for = state == "pending" and message.state == "held"
            if not accounted_for:
                yield f"{address} is {state} with {copies} copies, and its message is {message.state}"


def a_healthy_provider_is_used(history):
    """Beside a healthy backup, only mail that is in doubt, or that an operator stopped, may wait until it expires."""
    for message in history.messages:
        for address, state in message.recipients.items():
            may_expire = not history.always_sending or message.unknowns.get(address) or history.actions_on[message.key]
            if state == "failed" and address not in history.refused:
                yield f"{address} failed, and no provider refused it"
            elif state == "expired" and not may_expire:
                yield f"{address} expired"


def copies_are_bounded(history):
    """Each copy is a send that outboxd admits, or an attempt that it calls unknown."""
    for operation, message in history.stored:
        for address in operation.recipients:
            most = (message.recipients.get(address) == "sent") + message.unknowns.get(address, 0)
            if most > 1 and (history.deduping or operation.if_unsure == "hold"):
                most = min(most, 1 + sum(one.allow_duplicates for one in history.asked(message.key, "replay")))
            if (copies := len(history.copies_to[address])) > most:
                yield f"{address} has {copies} copies, and may have {most}"


def copies_carry_their_id(history):
    expected = {address: message.notification_id for message in history.messages for address in message.recipients}
    for copy in history.copies:
        if copy.address not in expected or copy.notification_id != expected[copy.address]:
            yield f"{copy.address} got {copy.notification_id}, and its message has {expected.get(copy.address)}"


def mail_keeps_to_its_route(history):
    for operation in history.operations:
        for address in operation.recipients if operation.stream == ROUTED else ():
            if any(copy.provider != "main" for copy in history.copies_to[address]):
                yield f"{address} got a copy from a provider that is not on its route"


def sent_is_final(history):
    for change in history.changes:
        if change.before == "sent" and change.after != "sent":
            yield f"{change.address or change.key} went from sent to {change.after}"


INVARIANTS = [
    nothing_is_lost,
    a_healthy_provider_is_used,
    copies_are_bounded,
    copies_carry_their_id,
    mail_keeps_to_its_route,
    sent_is_final,
]
