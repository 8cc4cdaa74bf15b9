"""Finds mail that no live worker can send, because the provider that it needs was removed, renamed or changed."""

import shlex

from outboxd.oncall import advice
from outboxd.oncall.advice import Advice
from outboxd.oncall.fleet import Fleet
from outboxd.store.reports.message_filter import MessageFilter
from outboxd.store.reports.overview import Destination


def is_stranded(destination: Destination, fleet: Fleet) -> bool:
    """Return whether workers are running, and none of them may claim mail with this destination."""
    if not fleet.workers:
        return False
    if not destination.provider:
        return not fleet.route(destination.route)
    views = [one.providers[destination.provider] for one in fleet.workers if destination.provider in one.providers]
    if not destination.pinned:
        return not views
    return not any(view.dedupe_seconds and destination.identity in (None, view.identity) for view in views)


def needs(destination: Destination) -> str:
    """Name the provider that this mail needs."""
    if destination.pinned:
        was = f" ({destination.identity})" if destination.identity else ""
        return f"the provider {destination.provider}{was}, to which it is pinned"
    if names := " or ".join(destination.names):
        return f"the provider {names}"
    return "a provider that is not dedicated"


def advise(destination: Destination, filters: MessageFilter, fleet: Fleet) -> Advice:
    """Return the next step for the stranded mail that these filters select."""
    text = "Give a worker that provider, with the settings that it had"
    account = shlex.quote(destination.account)
    if not destination.provider and destination.stream:
        # The provider is left to a person, because the account's own may forbid this mail.
        change = "create" if destination.stream_is_deleted else "update"
        command = f"outboxd streams {change} {account} {destination.stream} --provider NAME"
        return advice.to("list", filters, f"{text}, or change the stream's route with `{command}`.")
    if not destination.provider:
        command = f"outboxd accounts update {account} --provider ''"
        return Advice(f"{text}, or change the account's route.", command if fleet.route(()) else None)
    if not (others := fleet.route(destination.route)):
        return Advice(f"{text}.")
    text = f"{text}, or move the mail. The preview shows whether it may then arrive twice."
    return advice.to_move(filters, others[0].name, text, risky=destination.pinned)
