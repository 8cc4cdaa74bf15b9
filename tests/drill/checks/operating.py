"""Invariants on what operators did."""

from tests.drill.history import UNFINISHED


def held_waits_for_a_person(history):
    """Only a replay puts held or cancelled mail back in the queue, and each replay does so once."""
    for key, changes in history.changes_of.items():
        requeued = [one for one in changes if one.before in ("held", "cancelled") and one.after in UNFINISHED]
        for earlier, change in enumerate(sorted(requeued, key=lambda one: one.at)):
            if sum(replay.asked_at <= change.at for replay in history.asked(key, "replay")) <= earlier:
                yield f"{key} went from {change.before} to {change.after}, and nobody replayed it"


def a_cancel_sends_nothing(history):
    """Until a replay. An attempt that was in doubt before the cancel may still turn out to have sent a copy."""
    for operation, message, cancel in _last_actions(history, "cancel"):
        if message.state != "cancelled" and not message.unknowns:
            yield f"{message.key} was cancelled, and is {message.state}"
        for address in operation.recipients:
            late = sum(copy.at > cancel.confirmed_at for copy in history.copies_to[address])
            if late > message.unknowns.get(address, 0):
                yield f"{address} got a copy after its message was cancelled"


def a_replay_is_not_forgotten(history):
    for _, message, _ in _last_actions(history, "replay"):
        if not any(change.before in ("held", "cancelled") for change in history.changes_of[message.key]):
            yield f"{message.key} was replayed, and stayed {message.state}"


def _last_actions(history, action):
    """Yields the messages on which this was the last action, and was confirmed."""
    for operation, message in history.stored:
        if actions := history.actions_on[message.key]:
            last = max(actions, key=lambda one: one.asked_at)
            if last.action == action and last.confirmed_at:
                yield operation, message, last


INVARIANTS = [held_waits_for_a_person, a_cancel_sends_nothing, a_replay_is_not_forgotten]
