"""What a replay's preview says about the sending that would follow."""

from collections.abc import Iterator

from outboxd.oncall.context import AdminContext
from outboxd.oncall.fleet import Fleet
from outboxd.oncall.formatting import counted, relative
from outboxd.store.bulk.candidates import Candidate
from outboxd.store.reports.overview import RecentAttempts

UNSENT_IN_A_ROW = 3
MIN_SEND_SECONDS = 0.002


def warnings(fleet: Fleet, recent: list[RecentAttempts], candidates: list[Candidate]) -> Iterator[str]:
    """Yield each thing that would stop these messages from being sent."""
    if not fleet.workers:
        yield "No worker is running. The mail will wait for one."
    yield from (provider.describe() for provider in fleet.unhealthy_providers())
    seemingly_well = {provider.name for provider in fleet.providers if provider.state in ("healthy", "unused")}
    for attempts in recent:
        if attempts.provider in seemingly_well and attempts.unsent_in_a_row >= UNSENT_IN_A_ROW:
            yield (
                f"Provider {attempts.provider} may still be failing. It has taken no mail since its last failure, "
                f"{relative(attempts.last_at, fleet.at)}: {attempts.last_reply}"
            )
    for account in fleet.paused_accounts:
        if waiting := sum(len(one.message_ids) for one in candidates if one.paused_account_id == account.id):
            yield f"Account {account.name} is paused, so {counted(waiting)} will wait."
    for pause in fleet.paused_senders:
        yield f"{pause.describe()}: {pause.cause}"
    if suppressed := sum(len(one.message_ids) for one in candidates if one.has_suppressed_recipient):
        yield f"A recipient of {counted(suppressed)} is suppressed, and is skipped unless that is lifted first."


def seconds_to_send(
    context: AdminContext, fleet: Fleet, recent: list[RecentAttempts], count: int, pace: float | None
) -> float | None:
    """Estimate the time from the usable connections, how long their last attempts took, and any known rate limit."""
    seconds = {attempts.provider: attempts.mean_seconds for attempts in recent}
    rates = []
    for provider in fleet.providers:
        if provider.connections:
            rate = provider.connections / max(seconds.get(provider.name) or 0, MIN_SEND_SECONDS)
            settings = context.providers.get(provider.name)
            rates.append(min(rate, settings.rate_per_second or rate) if settings else rate)
    limits = [limit for limit in (pace, max(rates, default=None)) if limit]
    return count / min(limits) if limits else None
