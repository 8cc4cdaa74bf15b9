"""The invariants on stuck mail and `outboxd status`. Only the drill's own records say what was stuck or lost."""

import math
from bisect import bisect_left, bisect_right

from tests.drill.history import UNFINISHED

MAX_AGE_SECONDS = 3  # What `status` is told to tolerate.
GRACE_SECONDS = 12
MAX_STUCK_SECONDS = 120  # Longer than any run of faults.
MANY_LOST, LOSS_WINDOW_SECONDS, LOSS_GRACE_SECONDS = 20, 5, 1
# In a drill one of these nearly always stands, and would hide a silence about stuck mail.
UNRELATED = {"held", "failures", "redis_bypassed", "endpoint_failing", "webhooks_overdue"}


def status_is_not_ok_in_trouble(history):
    for index, trouble in sorted(troubled_samples(history).items()):
        if is_calm(sample := history.samples[index]):
            yield f"status said {sample.rules or 'ok'} at {sample.at:.1f}, while {trouble}"


def no_mail_is_left_behind(history):
    for since, until, trouble in _stuck(history):
        if MAX_STUCK_SECONDS < until - since < math.inf:  # Other invariants judge mail that never moves.
            yield f"{trouble} for {until - since:.0f} s"


def is_calm(sample):
    return UNRELATED.issuperset(sample.rules)


def troubled_samples(history):
    """Returns what was wrong, by the index of each sample that was taken while mail was stuck or being lost."""
    times = [sample.at for sample in history.samples]
    return {
        index: trouble
        for since, until, trouble in (*_stuck(history), *_being_lost(history))
        for index in range(bisect_right(times, since), bisect_left(times, until))
    }


def _stuck(history):
    """A confirmed message is stuck from the end of the grace until its first copy, or its first final state."""
    for operation in history.operations:
        if operation.confirmed_at:
            moves = [copy.at for address in operation.recipients for copy in history.copies_to[address]]
            moves += [one.at for one in history.changes_of[operation.key] if _ends_a_wait(one)]
            since = max(operation.confirmed_at, operation.send_at) + GRACE_SECONDS
            if since < (until := min(moves, default=math.inf)):
                yield since, until, f"{operation.key} was stuck"


def _ends_a_wait(change):
    return change.address is None and change.after not in UNFINISHED


def _being_lost(history):
    """Mail is being lost when many messages have expired within a few seconds, and more expire within those seconds."""
    times = sorted(one.at for one in history.changes if one.address is None and one.after == "expired")
    for first, last in zip(times, times[MANY_LOST - 1 :], strict=False):
        still_expiring_at = times[bisect_right(times, first + LOSS_WINDOW_SECONDS) - 1]
        yield last + LOSS_GRACE_SECONDS, still_expiring_at, "mail was expiring"


INVARIANTS = [no_mail_is_left_behind, status_is_not_ok_in_trouble]
