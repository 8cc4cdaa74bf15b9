"""The arguments by which `list`, `replay`, `cancel` and `resolve` choose messages."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer
from msgspec import structs

from outboxd.delivery.model import RecipientState, State
from outboxd.store.reports.message_filter import STAGES, MessageFilter

STANDARD_INPUT = "-"


def _option(metavar: str, description: str) -> Any:
    return typer.Option(metavar=metavar, help=description, rich_help_panel="Filters (all must match)")


def _filters(
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="ID", help="Any ID that `explain` takes; - reads standard input.")
    ] = None,
    state: Annotated[list[str] | None, _option("S", f"{', '.join(State)}. Repeat it for several.")] = None,
    recipient_state: Annotated[list[str] | None, _option("S", f"Of a recipient: {', '.join(RecipientState)}.")] = None,
    stage: Annotated[str | None, _option("S", f"Its part of the backlog: {', '.join(STAGES)}.")] = None,
    account: Annotated[str | None, _option("NAME", "The account that posted it.")] = None,
    stream: Annotated[str | None, _option("NAME", "The stream that it was posted to.")] = None,
    recipient: Annotated[str | None, _option("ADDRESS", "One of its recipients, or @DOMAIN.")] = None,
    provider: Annotated[str | None, _option("NAME", "The provider of its last attempt.")] = None,
    waits_for: Annotated[str | None, _option("NAME", "The provider that it is pinned to, or replayed via.")] = None,
    cause: Annotated[str | None, _option("TEXT", "A part of its cause.")] = None,
    exact_cause: Annotated[str | None, _option("TEXT", "Its whole cause: one group of `status`.")] = None,
    metadata: Annotated[list[str] | None, _option("NAME=VALUE", "Repeat it to require several.")] = None,
    since: Annotated[str | None, _option("TIME", "Accepted since: 2h, 30m, or a time (UTC by default).")] = None,
    until: Annotated[str | None, _option("TIME", "Accepted before.")] = None,
    sent_since: Annotated[str | None, _option("TIME", "Taken by a provider since.")] = None,
    run: Annotated[int | None, _option("N", "Last replayed by this run: see `outboxd runs`.")] = None,
) -> MessageFilter:
    return MessageFilter(**{name: value for name, value in locals().items() if value not in (None, [])})


def with_filters(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the arguments above. They reach it as one MessageFilter, in its first parameter."""
    shared = inspect.signature(_filters).parameters
    _, *own = inspect.signature(command).parameters.values()

    @functools.wraps(command)
    def run(**given: Any) -> None:
        filters = _filters(**{name: given.pop(name) for name in shared})
        if filters.ids and STANDARD_INPUT in filters.ids:
            named = [one for one in filters.ids if one != STANDARD_INPUT]
            filters = structs.replace(filters, ids=named + read_ids())
        command(filters, **given)

    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (*shared.values(), *own)]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def read_ids() -> list[str]:
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig").replace(",", " ").split()
    except UnicodeDecodeError:
        raise typer.BadParameter("standard input is not UTF-8") from None
