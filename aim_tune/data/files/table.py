"""What every kind of file is read into."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from analytic.errors import InputError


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
