"""Output for people and for programs. Control characters in untrusted text are spelled out."""

import json
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from operator import attrgetter
from typing import Annotated, Any

import msgspec
import typer
from rich.console import Console
from rich.text import Text

from outboxd.oncall.formatting import timestamp, visible

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]

_COLOURS = {
    "green": ("ok", "healthy", "sent", "delivered", "finished"),
    "yellow": ("warning", "paused", "retrying", "deferred", "held", "unknown", "partial", "interrupted", "suppressed"),
    "red": ("critical", "error", "backing_off", "failed", "refused", "unavailable", "bounced", "complained"),
}

# Piped output is never folded, so that grep and cut see whole values.
console = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 10_000)


def print_json(value: object) -> None:
    print(json.dumps(msgspec.to_builtins(value), indent=2))


def show(value: object, as_json: bool, text: str) -> None:
    """Print `value` as JSON, or else `text`."""
    print_json(value) if as_json else print(text)


def show_figures(value: object, as_json: bool, heading: str, figures: Mapping[str, str]) -> None:
    """Print `value` as JSON, or else a heading and a line for each figure."""
    width = max(map(len, figures))
    show(value, as_json, "\n".join([heading, *(f"  {label:{width}}  {text}" for label, text in figures.items())]))


def show_table(found: Any, as_json: bool, columns: Mapping[str, str | Callable[[Any], object]]) -> None:
    """Print records as JSON or as a table. `columns` maps each heading to a field's name or to a function."""
    if as_json:
        return print_json(found)
    cells = [attrgetter(column) if isinstance(column, str) else column for column in columns.values()]
    records = found if isinstance(found, list) else [found]
    return print_table(list(columns), ([cell(record) for cell in cells] for record in records))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns without wrapping any value. A last column that does not fit gets a line of its own."""
    lines = [[styled(heading, "dim") for heading in headings], *([_as_text(value) for value in row] for row in rows)]
    widths = [max(cell.cell_len for cell in column) + 2 for column in zip(*lines, strict=True)][:-1]
    room = console.width - sum(widths) if console.is_terminal else sys.maxsize
    table = Text()
    for *cells, last in lines:
        for cell, width in zip(cells, widths, strict=True):
            table.append_text(cell).append(" " * (width - cell.cell_len))
        if last.cell_len <= room:
            table.append_text(last)
        elif last.plain != "-":
            table.append("\n    ").append_text(last)
        table.append("\n")
    if console.is_terminal:
        console.print(table, end="", soft_wrap=True)
    else:
        print(table.plain, end="")


def say(*parts: object) -> None:
    """Print one line without wrapping it, so that a command in it can be pasted."""
    console.print(Text.assemble(*map(_as_text, parts)), soft_wrap=True)


def styled(value: object, style: str = "") -> Text:
    return Text(printable(value), style)


def badge(word: str) -> Text:
    """Return a state, a result or a level in its colour."""
    return styled(word.replace("_", " "), next((colour for colour, words in _COLOURS.items() if word in words), ""))


def _as_text(value: object) -> Text:
    return value if isinstance(value, Text) else styled(value)


def printable(value: object) -> str:
    """Return any value as text that cannot move the cursor or restyle the terminal."""
    match value:
        case None:
            return "-"
        case datetime():
            return timestamp(value)
        case list():
            return ", ".join(map(printable, value)) or "-"
    return visible(str(value))
