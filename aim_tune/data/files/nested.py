"""Values that lie inside a row's cells, brought out as columns of their own."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from aim_tune.data.columns import Columns, plain_name
from aim_tune.data.files import label_studio
from aim_tune.data.files.table import Numeral, Row, Table


def with_nested_columns(table: Table, columns: Columns) -> Table:
    """Add a column for each path that the user named, such as data.image, and those of a Label Studio task."""
    fields = label_studio.form_fields(table)

    def rows() -> Iterator[Row]:
        for row in table.rows():
            cells = label_studio.flattened(row.cells, fields) if label_studio.is_task(row.cells) else row.cells
            for path in columns.paths:
                if path not in map(plain_name, cells):  # a column's own name may have a dot in it
                    cells = _with_path(cells, row.cells, path, columns)
            yield row._replace(cells=cells)

    return replace(table, rows=rows, notes=(*table.notes, *label_studio.describe(fields)))


def _with_path(cells: dict[str, Any], original: dict[str, Any], path: str, columns: Columns) -> dict[str, Any]:
    first, *_ = steps = path.split(".")
    try:
        value = _follow(original, steps)
    except LookupError:
        return cells
    # The column that the path starts in is in use, so it is not listed among those that are not.
    kept = {name: cell for name, cell in cells.items() if plain_name(name) != first or columns.knows(name)}
    return kept | {path: value}


def _follow(value: Any, steps: Sequence[str]) -> Any:
    """A step is a key, a place in a list from 0, or * for every element. Raises LookupError where it leads nowhere."""
    if not steps:
        return value
    step, *rest = steps
    if isinstance(value, str):  # a CSV file holds objects as JSON text
        with suppress(ValueError, RecursionError):
            value = json.loads(value, parse_float=Numeral)
    if isinstance(value, dict):
        return _follow({plain_name(key): inner for key, inner in value.items()}[step], rest)
    if isinstance(value, list) and step.isdecimal():
        return _follow(value[int(step)], rest)
    if isinstance(value, list) and step == "*":
        found = []
        for element in value:
            with suppress(LookupError):
                found.append(_follow(element, rest))
        if found:
            return found
    raise LookupError(step)
