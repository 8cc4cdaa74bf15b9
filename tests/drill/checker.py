"""Judges a drill. Correctness and availability are reported apart: refusing everything would be correct."""

from collections import Counter, defaultdict

from tests.drill.checks import accepting, operating, sending, status, webhooks
from tests.drill.history import OVER_QUOTA

INVARIANTS = [check for group in (accepting, sending, operating, webhooks, status) for check in group.INVARIANTS]
MAX_CASES_KEPT = 10_000


class Verdict:
    """The violations and figures of a pass, added up one history at a time."""

    def __init__(self):
        self.violations = {}  # The first cases, by the name of the invariant. Empty if all is well.
        self.violation_counts = Counter()
        self.figures = defaultdict(Counter)
        self._troubled = set()

    def add(self, history):
        for check in INVARIANTS:
            for case in check(history):
                self.note(check.__name__, case)
        self._count(history)

    def check_quotas(self, limits, counted):
        """After the last history. `counted` is what outboxd has charged to each stream."""
        for stream, limit in limits.items():
            if not (stored := self.figures["streams"][stream]) == counted.get(stream, 0) <= limit:
                self.note("quotas_are_exact", f"{stream} has {stored} messages of {limit}, and {counted} are counted")

    def note(self, invariant, case):
        self.violation_counts[invariant] += 1
        if self.violation_counts[invariant] <= MAX_CASES_KEPT:
            self.violations.setdefault(invariant, []).append(case)

    def _count(self, history):
        figures, operations = self.figures, history.operations
        figures["messages"].update(message.state for message in history.messages)
        figures["ways in"].update(operation.way for operation in operations)
        figures["first calls"].update(operation.first_result for operation in operations)
        figures["in the end"].update(map(_last_result, operations))
        figures["streams"].update(operation.stream for operation, _ in history.stored if operation.stream)
        figures["copies"].update(copy.provider for copy in history.copies)
        for operation, _ in history.stored:
            if extra := sum(max(0, len(history.copies_to[address]) - 1) for address in operation.recipients):
                replayed = any(one.allow_duplicates for one in history.actions_on[operation.key])
                figures["extra copies"]["of replayed mail" if replayed else "after an unknown attempt"] += extra
        figures["operators confirmed"].update(action.action for action in history.actions if action.confirmed_at)
        figures["webhooks"].update(webhook.type for webhook in history.webhooks)
        self._troubled.update(status.troubled_samples(history))
        figures["status samples"] = Counter(
            {
                "in all": len(history.samples),
                "calm": sum(map(status.is_calm, history.samples)),
                "while mail was stuck or being lost": len(self._troubled),
            }
        )


def _last_result(operation):
    if operation.confirmed_at:
        return "confirmed"
    return OVER_QUOTA if operation.first_result == OVER_QUOTA else "unresolved"
