"""What to do next, and the advice that `status` and `explain` both give."""

import shlex
from typing import Literal

from msgspec import Struct

from outboxd.delivery.breaker import Trouble
from outboxd.oncall.filters import as_arguments
from outboxd.oncall.fleet import PausedAccount, PausedSender, ProviderStatus
from outboxd.store.reports.message_filter import MessageFilter
from outboxd.store.reports.overview import FailureGroup


class Advice(Struct, omit_defaults=True):
    text: str
    command: str | None = None
    # The same step, for the console and the admin API.
    action: Literal["list", "replay", "resolve"] | None = None
    filters: MessageFilter | None = None
    may_duplicate: bool = False


START_A_WORKER = Advice("Start one, or read the logs of those that stopped.", "outboxd worker")


def to(action: Literal["list", "replay", "resolve"], filters: MessageFilter, text: str, risky: bool = False) -> Advice:
    options = " --as sent" if action == "resolve" else " --allow-duplicates" if risky else ""
    return Advice(text, f"outboxd {action} {as_arguments(filters)}{options}", action, filters, risky)


def to_move(filters: MessageFilter, via: str, text: str, risky: bool) -> Advice:
    return Advice(text, f"outboxd replay {as_arguments(filters)} --via {via}" + " --allow-duplicates" * risky)


def filters_of(group: FailureGroup) -> MessageFilter:
    return MessageFilter(state=[group.state], exact_cause=group.cause or None)


def about_provider(provider: ProviderStatus) -> Advice:
    if provider.state == "paused":
        return Advice("Resume it once the reason is gone.", f"outboxd resume {provider.name}")
    if provider.throttled_until:
        text = (
            "Sending resumes by itself. If it recurs, lower rate_per_second. If the limit has been lifted, resume now."
        )
        return Advice(text, f"outboxd resume {provider.name}")
    if provider.trouble is not Trouble.UNREACHABLE:
        text = "Single mails probe it, and the rest fails over or waits. Once it is well, this skips the wait."
        return Advice(text, f"outboxd resume {provider.name}")
    return Advice(
        "Check its settings where a worker runs. The mail is safe, and goes without a replay once this is fixed.",
        "outboxd doctor",
    )


def about_account(account: PausedAccount) -> Advice:
    return Advice("Resume it once the reason is gone.", f"outboxd resume --account {shlex.quote(account.name)}")


def about_sender(pause: PausedSender) -> Advice:
    return Advice(
        f"Get {pause.provider} to accept this sender. Its mail fails over or waits, and goes without a replay once a "
        "probe passes. This skips the wait.",
        f"outboxd resume {pause.provider}",
    )
