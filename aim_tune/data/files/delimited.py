"""CSV and TSV files. Every cell stays text."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice, zip_longest
from pathlib import Path

from aim_tune.data.columns import Columns, plain_name
from aim_tune.data.files.table import Row, Table, open_text
from analytic.errors import InputError

_SEPARATORS = {"\t": "TSV", ",": "CSV", ";": "CSV with semicolons", "|": "CSV with bars"}
_HEADER_WITHIN_LINES = 30
_BULK_CHARACTERS = 2048
_MARK = "\ud800"  # a lone surrogate, which no UTF-8 file can hold
_SET_ASIDE = re.compile(f"{_MARK}(\\d+){_MARK}")


def read_delimited(path: Path, columns: Columns) -> Table:
    line, separator, header = _find_header(path, columns)
    names = [plain_name(name) for name in header]
    for name in names:
        if names.count(name) > 1 and columns.knows(name):
            raise InputError(f"{path}, line {line}: two columns are named {name!r}. Rename or remove one.")
    notes = (f"The header is on line {line}; what is above it was passed over.",) if line > 1 else ()
    return Table(_SEPARATORS[separator], partial(_rows, path, line, separator, header), "line", False, notes)


def _find_header(path: Path, columns: Columns) -> tuple[int, str, list[str]]:
    """The line and the separator that give the most column names that we know."""
    with open_text(path) as file:
        lines = [line[:10_000] for line in islice(file, _HEADER_WITHIN_LINES)]
    candidates = []
    for number, line in enumerate(lines, 1):
        for separator in _SEPARATORS:
            with suppress(csv.Error):
                header = [name.strip() for name in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
                if any(header):
                    candidates.append((number, separator, header))
    if not candidates:
        raise InputError(f"{path} is empty.")
    first = max((c for c in candidates if c[0] == candidates[0][0]), key=lambda c: len(c[2]))
    headers = [c for c in candidates if any(map(columns.is_essential, c[2]))]
    return max(headers, key=lambda c: len(set(filter(columns.knows, c[2]))), default=first)


def _rows(path: Path, header_line: int, separator: str, header: list[str]) -> Iterator[Row]:
    with open_text(path) as file:
        bulk: list[str] = []
        lines = (_without_bulk(line, separator, bulk) for line in islice(file, header_line, None))
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        while True:
            number = header_line + reader.line_num + 1
            try:
                cells = next(reader, None)
            except csv.Error as error:
                # An open quote swallows the rows after it, so this cannot be skipped as one bad row.
                raise InputError(
                    f"{path}, line {number}: a quote is not closed, or text follows it ({error}). "
                    'Put such a cell in quotes and double those inside it: """Stop"" is on which sign?"'
                ) from None
            if cells is None:
                return
            if bulk:
                cells = [_SET_ASIDE.sub(lambda mark: bulk[int(mark[1])], cell) for cell in cells]
                bulk.clear()
            if any(cell.strip() for cell in cells[len(header) :]):
                problem = (
                    f"has {len(cells)} cells under {len(header)} column names; quote any cell with {separator!r} in it"
                )
                yield Row(number, {}, problem)
            elif any(map(str.strip, cells)) and cells != header:  # files joined end to end repeat their header
                yield Row(number, dict(zip_longest(header, cells[: len(header)], fillvalue="")))


def _without_bulk(line: str, separator: str, bulk: list[str]) -> str:
    """Swap the inside of each long run without quotes or separators for a mark, and keep it in `bulk`.

    The CSV parser works a character at a time and refuses long cells. This spares it the base64 images.
    """
    kept, at = [], 0
    while len(line) - at > _BULK_CHARACTERS:
        end = 1 + max(line.rfind(stop, at, at + _BULK_CHARACTERS) for stop in (separator, '"'))
        if end:
            kept.append(line[at:end])
        else:
            end = min((found for stop in (separator, '"') if (found := line.find(stop, at)) >= 0), default=len(line))
            kept.append(f"{line[at]}{_MARK}{len(bulk)}{_MARK}{line[end - 1]}")
            bulk.append(line[at + 1 : end - 1])
        at = end
    return "".join([*kept, line[at:]])
