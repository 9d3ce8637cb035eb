"""Excel workbooks. Every cell is the text that the sheet shows."""

import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from aim_tune.data.columns import Columns
from aim_tune.data.files.number_formats import as_shown
from aim_tune.data.files.table import HEADER_WITHIN_ROWS, Header, Row, Table, find_header, header_notes, rows_under
from analytic.errors import InputError


def read_workbook(path: Path, columns: Columns) -> Table:
    """Read the visible sheet whose header has the most known column names. In a tie, the first sheet wins."""
    with _opened(path) as workbook:
        sheets = [sheet.title for sheet in workbook.worksheets]
        candidates = [
            Header(number, cells, sheet.title)
            for sheet in workbook.worksheets
            if sheet.sheet_state == "visible"
            for number, cells in islice(_records(sheet), HEADER_WITHIN_ROWS)
        ]
    header = find_header(candidates, columns, str(path), "row")

    def rows() -> Iterator[Row]:
        with _opened(path) as workbook:
            records = islice(_records(workbook[header.reading]), header.number, None)
            # In a CSV file, extra cells mean a misplaced separator. In a sheet they are only remarks, so drop them.
            yield from rows_under(header, ((number, cells[: len(header.names)]) for number, cells in records), "")

    notes = header_notes(header, "row")
    if others := [repr(sheet) for sheet in sheets if sheet != header.reading]:
        notes = (f"Took the sheet {header.reading!r}, and not {', '.join(others)}.", *notes)
    return Table("an Excel workbook", rows, "row", False, notes)


def _records(sheet: Any) -> Iterator[tuple[int, list[str]]]:
    sheet.reset_dimensions()  # some programs state a wrong size, and the rows past it would be lost
    for number, cells in enumerate(sheet.iter_rows(), 1):
        yield number, [as_shown(cell.value, cell.number_format or "General") for cell in cells]


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import openpyxl  # slow to import

    try:
        with path.open("rb") as file:
            with warnings.catch_warnings(action="ignore"):  # about styles and drawings, which we do not use
                workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
            with closing(workbook):
                yield workbook
    except Exception as error:  # openpyxl passes on whatever its ZIP and XML readers raise
        raise InputError(
            f"{path} cannot be read as an Excel workbook ({error}). Save it again as .xlsx, without a password."
        ) from None
