"""Checks for what people type on the command line."""

import re
from collections.abc import Callable
from typing import TypeVar

import typer

from outboxd.oncall.formatting import parse_span

Parsed = TypeVar("Parsed")


def checked(parse: Callable[[str], Parsed]) -> Callable[[str], Parsed]:
    """A parser whose ValueError reaches the user with its cause. Typer alone would only repeat the value."""

    def parser(given: str) -> Parsed:
        try:
            return parse(given)
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None

    return parser


def plain_name(given: str) -> str:
    if not re.fullmatch(r"\w[\w.@+-]{0,63}", given.strip()):
        raise typer.BadParameter("use up to 64 letters, digits and . _ - + @")
    return given.strip()


def span(given: str) -> float:
    """Seconds."""
    seconds = float(given) if re.fullmatch(r"\d{1,9}(\.\d+)?", str(given)) else parse_span(given)
    if seconds is None:
        raise typer.BadParameter("use seconds, or a span such as 90s, 5m or 2h")
    return seconds
