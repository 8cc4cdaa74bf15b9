"""Checks for what people type on the command line."""

import re
from collections.abc import Callable
from typing import Annotated, TypeVar

import typer

from outboxd.auth.names import parse_name
from outboxd.oncall.formatting import parse_span

Parsed = TypeVar("Parsed")


def checked(parse: Callable[[str], Parsed]) -> Callable[[str], Parsed]:
    """Wrap a parser so that its ValueError's text reaches the user. Typer alone would only repeat the value."""

    def parser(given: str) -> Parsed:
        try:
            return parse(given)
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None

    return parser


plain_name = checked(parse_name)
Name = Annotated[str, typer.Argument(metavar="NAME", parser=plain_name)]
Reason = Annotated[
    str | None, typer.Option(metavar="TEXT", help="Why, for the audit trail. In a terminal, you are asked for it.")
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Go ahead without asking.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the preview, and change nothing.")]


def span(given: str) -> float:
    """Return the seconds in a number or a span such as 5m."""
    seconds = float(given) if re.fullmatch(r"\d{1,9}(\.\d+)?", str(given)) else parse_span(given)
    if seconds is None:
        raise typer.BadParameter("use seconds, or a span such as 90s, 5m or 2h")
    return seconds
