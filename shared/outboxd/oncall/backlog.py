"""How much mail waits, for how long, and what limits the rate at which it leaves."""

from collections.abc import Sequence

from msgspec import Struct

from outboxd.delivery.model import Priority
from outboxd.oncall.fleet import Fleet, ProviderStatus
from outboxd.oncall.formatting import duration
from outboxd.store.reports.overview import Queue, RecentAttempts

NEAR_THE_LIMIT = 0.8


class Backlog(Struct):
    """`total` is `due`, `sending` and `later` together. Paused and parked mail is due like any other."""

    total: int
    due: int
    sending: int
    later: int
    oldest_due_seconds: float
    oldest_due_by_priority: dict[str, float]
    # The oldest that counts as late. It leaves out `low` mail that is moving at a provider's rate limit.
    delay_seconds: float
    limited_by: dict[str, float]  # The providers that are at their rate_per_second, with that rate.
    estimate_seconds: float | None  # To send what is due, at the present rate.

    def describe_pace(self) -> str | None:
        if self.estimate_seconds is None:
            return None
        limits = " and ".join(f"{name}'s rate_per_second of {rate:g}" for name, rate in self.limited_by.items())
        limit = limits or "the workers and their connections"
        return f"Limited by {limit}. What is due will take about {duration(max(1, self.estimate_seconds))}."


def summarize(queues: Sequence[Queue], fleet: Fleet, recent: Sequence[RecentAttempts]) -> Backlog:
    total, due, sending = (sum(getattr(queue, count) for queue in queues) for count in ("size", "due", "sending"))
    rates = {one.provider: one.sent_per_second for one in recent}
    limited = {one.name: one.rate_per_second or 0 for one in fleet.providers if _is_at_limit(one, rates, fleet)}
    paused = {account.id for account in fleet.paused_accounts}

    def is_moving_at_a_limit(queue: Queue) -> bool:
        at_limit = any(one.name in limited for one in fleet.usable(queue.names, queue.account))
        return at_limit and queue.account_id not in paused and not queue.parked_by

    rate = sum((rates | limited).values())
    return Backlog(
        total,
        due,
        sending,
        total - due - sending,
        oldest(queues),
        {one.name.lower(): oldest([queue for queue in queues if queue.priority is one]) for one in Priority},
        oldest([queue for queue in queues if not (queue.priority is Priority.LOW and is_moving_at_a_limit(queue))]),
        limited,
        due / rate
        if rate and any(queue.due and fleet.usable(queue.names, queue.account) for queue in queues)
        else None,
    )


def oldest(queues: Sequence[Queue]) -> float:
    return max((queue.oldest_due_seconds or 0 for queue in queues), default=0)


def _is_at_limit(provider: ProviderStatus, rates: dict[str, float], fleet: Fleet) -> bool:
    if not (provider.connections and provider.rate_per_second and provider.busy_until):
        return False
    return provider.busy_until > fleet.at or rates.get(provider.name, 0) >= NEAR_THE_LIMIT * provider.rate_per_second
