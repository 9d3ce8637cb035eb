"""What every kind of file is read into: rows of cells, which CSV files and spreadsheets name by a header."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from aim_tune.data.columns import Columns, plain_name
from analytic.errors import InputError

HEADER_WITHIN_ROWS = 30


class Row(NamedTuple):
    number: int
    cells: dict[str, Any]
    problem: str = ""
    """Why it could not be read."""


@dataclass(frozen=True)
class Table:
    format: str
    rows: Callable[[], Iterator[Row]]
    """Starts from the top on each call, and holds only a few rows at a time."""
    unit: str = "row"
    """What a row's number counts: "row" or "line"."""
    typed: bool = True
    """Whether the format can tell the number 2 from the text "2"."""
    notes: tuple[str, ...] = ()


class Numeral(str):
    """A JSON number with a fraction, as it was spelled: 1.50 stays "1.50"."""


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        raise InputError(f'{path} is not UTF-8 text. Save it as UTF-8 (in Excel, "CSV UTF-8").') from None


class Header(NamedTuple):
    number: int
    names: list[str]
    reading: str
    """How the file was read to find these names: the separator of a CSV file, or the sheet of a workbook."""


def find_header(candidates: Sequence[Header], columns: Columns, file: str, unit: str) -> Header:
    """The candidate with the most known column names. Failing that, the first row, split into the most columns."""
    candidates = [each._replace(names=[name.strip() for name in each.names]) for each in candidates]
    candidates = [each for each in candidates if any(each.names)]
    if not candidates:
        raise InputError(f"{file} is empty.")
    first = max((each for each in candidates if each.number == candidates[0].number), key=lambda each: len(each.names))
    likely = [each for each in candidates if any(map(columns.is_essential, each.names))]
    header = max(likely, key=lambda each: len(set(filter(columns.knows, each.names))), default=first)
    names = [plain_name(name) for name in header.names]
    for name in names:
        if names.count(name) > 1 and columns.knows(name):
            raise InputError(f"{file}, {unit} {header.number}: two columns are named {name!r}. Rename or remove one.")
    return header


def header_notes(header: Header, unit: str) -> tuple[str, ...]:
    if header.number == 1:
        return ()
    return (f"The header is on {unit} {header.number}; what is above it was passed over.",)


def rows_under(header: Header, records: Iterable[tuple[int, list[str]]], advice: str) -> Iterator[Row]:
    """The numbered records as rows, without empty ones. `advice` is for a record with more cells than names."""
    names = header.names
    for number, cells in records:
        if any(cell.strip() for cell in cells[len(names) :]):
            yield Row(number, {}, f"has {len(cells)} cells under {len(names)} column names; {advice}")
        elif any(map(str.strip, cells)) and cells != names:  # files joined end to end repeat their header
            yield Row(number, dict(zip_longest(names, cells[: len(names)], fillvalue="")))
