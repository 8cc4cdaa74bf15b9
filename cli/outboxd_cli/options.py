"""Checks for what people type on the command line."""

import re
from collections.abc import Callable
from typing import TypeVar

import typer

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
