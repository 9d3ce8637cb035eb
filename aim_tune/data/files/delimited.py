"""CSV and TSV files. Every cell stays text."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TextIO

from aim_tune.data.columns import Columns
from aim_tune.data.files.table import (
    HEADER_WITHIN_ROWS,
    Header,
    Row,
    Table,
    find_header,
    header_notes,
    open_text,
    rows_under,
)
from aim_tune.data.media import kind_of
from analytic.errors import InputError

_SEPARATORS = {"\t": "TSV", ",": "CSV", ";": "CSV with semicolons", "|": "CSV with bars"}
_QUOTING = 'Put such a cell in quotes and double those inside it: """Stop"" is on which sign?"'
_BULK_CHARACTERS = 2048
_MARK = "\ud800"  # a lone surrogate, which no UTF-8 file can hold
_SET_ASIDE = re.compile(f"{_MARK}(\\d+){_MARK}")


def read_delimited(path: Path, columns: Columns) -> Table:
    with open_text(path) as file:
        lines = [line[:10_000] for line in islice(file, HEADER_WITHIN_ROWS)]
    candidates = []
    for number, line in enumerate(lines, 1):
        for separator in _SEPARATORS:
            with suppress(csv.Error):
                names = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
                candidates.append(Header(number, names, separator))
    header = find_header(candidates, columns, str(path), "line")

    def rows() -> Iterator[Row]:
        return rows_under(header, _records(path, header), f"quote any cell with {header.reading!r} in it")

    return Table(_SEPARATORS[header.reading], rows, "line", False, header_notes(header, "line"))


def _records(path: Path, header: Header) -> Iterator[tuple[int, list[str]]]:
    separator = header.reading
    bulk: list[str] = []
    lines: list[str] = []  # those of the record that is being read

    def parsed_lines(file: TextIO) -> Iterator[str]:
        for line in islice(file, header.number, None):
            lines.append(line)
            yield _without_bulk(line, separator, bulk)

    number = header.number + 1
    with open_text(path) as file:
        try:
            for cells in csv.reader(parsed_lines(file), delimiter=separator, skipinitialspace=True, strict=True):
                if len(lines) > 1 and _are_two_rows(lines[0], lines[-1], header):
                    raise InputError(
                        f"{path}, line {number}: a quote opens here and closes on line {number + len(lines) - 1}, "
                        f"which looks like another row. {_QUOTING}"
                    )
                if bulk:
                    cells = [_SET_ASIDE.sub(lambda mark: bulk[int(mark[1])], cell) for cell in cells]
                yield number, cells
                number += len(lines)
                bulk.clear()
                lines.clear()
        except csv.Error as error:
            # An open quote swallows the rows after it, so this cannot be skipped as one bad row.
            raise InputError(
                f"{path}, line {number}: a quote is not closed, or text follows it ({error}). {_QUOTING}"
            ) from None


def _are_two_rows(first_line: str, last_line: str, header: Header) -> bool:
    """Whether two stray quotes, as in `"open` and `7"`, have made one cell of several rows.

    The sign of that is a last line that looks like a row: it names a media file in the same column as the first line,
    or both lines have a cell for each column.
    """
    first, last = (line.split(header.reading) for line in (first_line, last_line))
    media_places = [{at for at, cell in enumerate(cells) if kind_of(cell.strip())} for cells in (first, last)]
    if media_places[0]:
        return bool(media_places[0] & media_places[1])
    fewest_columns = 2 if header.reading == "\t" else 3  # one comma in each of two lines is ordinary prose
    return len(first) == len(last) == len(header.names) >= fewest_columns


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
