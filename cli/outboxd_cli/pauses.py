"""`outboxd pause` and `outboxd resume`."""

from typing import Annotated

import typer

from outboxd.services.pauses import PauseChange
from outboxd.store.pauses import PauseTarget
from outboxd_cli.connecting import admin_context
from outboxd_cli.terminal import AsJson, print_json, say

Provider = Annotated[str | None, typer.Argument(metavar="PROVIDER")]
Account = Annotated[str | None, typer.Option(metavar="NAME", help="An account, in place of a provider.")]
_REASON = typer.Option(metavar="TEXT", help="Why, for the audit trail.")


def pause(
    reason: Annotated[str, _REASON], provider: Provider = None, account: Account = None, as_json: AsJson = False
) -> None:
    """Stop sending through a provider, or for an account. Mail is still accepted, and fails over or waits."""
    with admin_context() as context:
        _report(context.set_paused(*_target(provider, account), True, reason), as_json)


def resume(
    provider: Provider = None,
    account: Account = None,
    reason: Annotated[str | None, _REASON] = None,
    as_json: AsJson = False,
) -> None:
    """End a pause. For a provider, also close its circuit breakers and end any throttle."""
    with admin_context() as context:
        _report(context.set_paused(*_target(provider, account), False, reason), as_json)


def _target(provider: str | None, account: str | None) -> tuple[PauseTarget, str]:
    if provider and account is None:
        return "provider", provider
    if account and provider is None:
        return "account", account
    raise typer.BadParameter("name either a provider or, with --account, an account")


def _report(change: PauseChange, as_json: bool) -> None:
    if as_json:
        return print_json(change)
    if change.paused:
        outcome = (
            "is paused. Mail that is being sent at this moment still goes" if change.changed else "was paused already"
        )
    else:
        outcome = "is resumed" if change.changed else "was not paused"
    return say(f"{change.target.capitalize()} {change.name} {outcome}.")
