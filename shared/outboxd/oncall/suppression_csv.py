"""Reads a list of addresses to suppress, as providers export it and spreadsheets save it, and writes our own."""

import contextlib
import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from outboxd.delivery.bounces import clean_reply
from outboxd.errors import InvalidFields, invalid
from outboxd.services.suppressions import parse_address_or_hash
from outboxd.store.erased_addresses import is_hash
from outboxd.store.suppressions import Suppression

MAX_CAUSE_LENGTH = 160
ROWS_SEARCHED = 50

# Headings in lower case, without spaces or punctuation. An earlier one is preferred.
_ADDRESS_HEADINGS = ("email", "emailaddress", "recipient", "recipientemail", "recipientaddress", "address", "to")
_CAUSE_HEADINGS = ("cause", "reason", "suppressionreason", "error", "type")
# A spreadsheet runs a cell that starts so as a formula, unless an apostrophe comes first.
_LIKE_A_FORMULA = re.compile(r"'*\s*[=+@-]")


class SkippedLine(NamedTuple):
    line: int
    cause: str


class AddressList(NamedTuple):
    causes: dict[tuple[str, str], str]  # By address and stream. A cause or stream is empty where the file gives none.
    skipped: list[SkippedLine]


class _Layout(NamedTuple):
    delimiter: str
    first_line: int
    address: int
    cause: int | None = None
    stream: int | None = None


def write(entries: Iterable[Suppression]) -> str:
    """Return a file that `read` reads back."""
    file = io.StringIO()
    writer = csv.writer(file)
    writer.writerow(["address", "stream", "cause", "created_at", "message_id"])
    for entry in entries:
        cells = [entry.address, entry.stream or "", entry.cause, entry.created_at.isoformat(), entry.message_id or ""]
        writer.writerow([f"'{cell}" if _LIKE_A_FORMULA.match(cell) else cell for cell in cells])
    return file.getvalue()


def read(data: bytes, column: str | None = None, streams: Collection[str] = ()) -> AddressList:
    """Read the addresses. `column` is the heading or the number of theirs, for a file in which that is unclear.

    A line that names a stream which is not among `streams` is skipped.
    """
    # Names and notes may be in any encoding. An address that is not UTF-8 is skipped, and reported.
    text = data.decode("utf-8-sig", errors="replace")
    if "\0" in text:
        raise invalid("file", "is not CSV in UTF-8. In a spreadsheet, save it as CSV UTF-8")
    layout, found = _layout(text, column), AddressList({}, [])
    try:
        for line, cells in _rows(text, layout.delimiter, strict=True):
            if line >= layout.first_line:
                _add(found, line, cells, layout, streams)
    except csv.Error as error:
        raise invalid("file", f"is not valid CSV, so nothing was imported: {error}") from None
    return found


def _add(found: AddressList, line: int, cells: list[str], layout: _Layout, streams: Collection[str]) -> None:
    if not any("@" in cell or is_hash(cell) for cell in cells):  # An empty row, a total or a note.
        return
    try:
        address = _address(_cell(cells, layout.address))
    except ValueError as error:
        found.skipped.append(SkippedLine(line, f"the address {error}" if str(error).startswith("must") else str(error)))
        return
    if (stream := _cell(cells, layout.stream).strip().lower()) and stream not in streams:
        found.skipped.append(SkippedLine(line, "this account has no stream of that name"))
    else:
        found.causes.setdefault((address, stream), clean_reply(_cell(cells, layout.cause))[:MAX_CAUSE_LENGTH])


def _layout(text: str, column: str | None) -> _Layout:
    """Find the delimiter and the columns: by a row of headings, or else by the first row that has an address."""
    rows = [
        (delimiter, line, cells)
        for delimiter in ",;\t"
        for line, cells in islice(_lenient_rows(text, delimiter), ROWS_SEARCHED)
    ]
    # The earliest row, in the reading that gives it the most cells.
    rows.sort(key=lambda row: (row[1], -len(row[2])))
    number = int(column) if column and re.fullmatch(r"[1-9][0-9]{0,3}", column) else None
    wanted = [_plain(column)] if column else _ADDRESS_HEADINGS
    for delimiter, line, cells in rows:
        headings = [_plain(cell) for cell in cells]
        if not any(map(_is_address, cells)) and (address := _index(headings, wanted)) is not None:
            if len(cells) == 1:  # One heading shows no delimiter.
                delimiter = next((one for one, _, below in rows if _is_address(_cell(below, 0))), delimiter)
            return _Layout(
                delimiter, line + 1, address, _index(headings, _CAUSE_HEADINGS), _index(headings, ["stream"])
            )
    if column and not number:
        raise invalid("column", "is not a heading in this file")
    for delimiter, line, cells in rows:
        places = [place for place, cell in enumerate(cells) if _is_address(cell) and number in (None, place + 1)]
        if len(places) > 1:
            raise _unclear(line, places)
        if places:
            return _Layout(delimiter, 1, places[0])
    raise invalid("file", f"has no email address in its first {ROWS_SEARCHED} rows")


def _unclear(line: int, places: list[int]) -> InvalidFields:
    columns = " and ".join(str(place + 1) for place in places[:5])
    return invalid("column", f"line {line} has addresses in columns {columns}. Give the number of the one to suppress")


def _rows(text: str, delimiter: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """Yield each row with the line on which it starts."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"in the row at line {line}, {error}") from None


def _lenient_rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    with contextlib.suppress(csv.Error):  # This may be the wrong delimiter.
        yield from _rows(text, delimiter, strict=False)


def _address(cell: str) -> str:
    if "\N{REPLACEMENT CHARACTER}" in cell.rpartition("<")[2]:
        raise ValueError("must be in UTF-8. In a spreadsheet, save the file as CSV UTF-8")
    return parse_address_or_hash(cell.strip().removeprefix("mailto:")).lower()


def _is_address(cell: str) -> bool:
    try:
        return bool(_address(cell))
    except ValueError:
        return False


def _cell(cells: list[str], place: int | None) -> str:
    cell = cells[place] if place is not None and place < len(cells) else ""
    return cell.removeprefix("'") if _LIKE_A_FORMULA.match(cell) else cell


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())


def _index(headings: list[str], wanted: Sequence[str]) -> int | None:
    return next((headings.index(name) for name in wanted if name in headings), None)
