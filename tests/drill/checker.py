"""Judges a history. Correctness and availability are reported apart: refusing everything would be correct."""

from collections import Counter, defaultdict

UNFINISHED = {"queued", "retrying", "sending"}


def violations(history):
    """What went wrong, by the name of the invariant. Empty if all is well."""
    found = {check.__name__: list(check(history)) for check in INVARIANTS}
    return {name: cases for name, cases in found.items() if cases}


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
    return [f"{one.key} has no message" for one in history.operations if one.committed and one.key not in keys]


def nothing_is_lost(history):
    copies = _copies_by_address(history)
    for operation, message in _stored(history):
        if message.state in UNFINISHED:
            yield f"{message.id} is still {message.state}"
            continue
        for address in operation.recipients:
            state = message.recipients.get(address)
            if state == "sent":
                accounted_for = copies[address] > 0
            elif state == "failed":
                accounted_for = message.state != "sent"
            elif state == "expired":
                accounted_for = message.state == "expired"
            else:
                accounted_for = state == "pending" and message.state == "held"
            if not accounted_for:
                yield f"{address} is {state} with {copies[address]} copies, and {message.id} is {message.state}"


def a_healthy_provider_is_used(history):
    """Mail expires only in passes with a healthy backup. Only mail that is in doubt may wait for the sick provider."""
    for message in history.messages:
        for address, state in message.recipients.items():
            wrongly_failed = state == "failed" and address not in history.refused
            if wrongly_failed or (state == "expired" and not message.unknowns.get(address)):
                yield f"{address} of {message.id} is {state}"


def copies_are_bounded(history):
    copies = _copies_by_address(history)
    for operation, message in _stored(history):
        for address in operation.recipients:
            only_one = history.deduping or operation.if_unsure == "hold"
            most = 1 if only_one else 1 + message.unknowns.get(address, 0)
            if copies[address] > most:
                yield f"{address} has {copies[address]} copies of {message.id}, and may have {most}"


def copies_carry_their_id(history):
    expected = {address: message.notification_id for message in history.messages for address in message.recipients}
    for copy in history.copies:
        if copy.address not in expected or copy.notification_id != expected[copy.address]:
            yield f"{copy.address} got {copy.notification_id}, and its message has {expected.get(copy.address)}"


def sent_is_final(history):
    for change in history.changes:
        if change.before == "sent" and change.after != "sent":
            yield f"{change.address or 'the state'} of {change.message_id} went from sent to {change.after}"


def held_waits_for_a_person(history):
    """Nobody replays in a drill. Only a late `sent` may end a hold."""
    for change in history.changes:
        if change.before == "held" and change.after in UNFINISHED:
            yield f"{change.message_id} went from held to {change.after}"


def processes_stay_up(history):
    return history.deaths


def every_fault_fired(history):
    return history.unfired


INVARIANTS = [
    one_message_per_key,
    receipts_name_their_message,
    committed_rows_become_messages,
    nothing_is_lost,
    a_healthy_provider_is_used,
    copies_are_bounded,
    copies_carry_their_id,
    sent_is_final,
    held_waits_for_a_person,
    processes_stay_up,
    every_fault_fired,
]


def figures(history):
    operations, copies = history.operations, _copies_by_address(history)
    return {
        "messages": len(operations),
        "faults": len(history.fired),
        "confirmed_by_first_call": sum(operation.first_result == "confirmed" for operation in operations),
        "unresolved": sum(not (operation.receipts or operation.committed) for operation in operations),
        "states": dict(Counter(message.state for message in history.messages).most_common()),
        "recipients_reached": len(copies),
        "extra_copies": copies.total() - len(copies),
    }


def _copies_by_address(history):
    return Counter(copy.address for copy in history.copies)


def _stored(history):
    """Unconfirmed operations too: a message that was committed is owed, whether or not its sender knows."""
    by_key = defaultdict(list)
    for message in history.messages:
        by_key[message.key].append(message)
    return [(operation, message) for operation in history.operations for message in by_key[operation.key]]
