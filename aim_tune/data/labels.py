"""The right answers in a cell: one text, several that are all right, a box, or a JSON document."""

import json
from typing import Any

from aim_tune.data.cells import list_of, text_of
from aim_tune.data.files.json_rows import Numeral
from aim_tune.data.scoring.boxes import is_box
from analytic.errors import InputError


def labels_in(cell: Any) -> tuple[str, ...]:
    if isinstance(cell, str) and "[" not in cell:
        return (text,) if (text := text_of(cell, "answer")) else ()
    # Arrow stores a list of objects as an object of lists.
    if isinstance(cell, dict) and (isinstance(cell.get("answer"), list) or cell.keys() == {"answer"}):
        cell = cell["answer"]
    values = list_of(cell)
    if all(isinstance(value, dict) and "answer" in value for value in values) and not isinstance(cell, dict):
        values = [value["answer"] for value in values]  # VQA's votes
    elif _is_box(values) or any(isinstance(value, dict | list | tuple) for value in values):
        return (text_of(cell, "answer") if isinstance(cell, str) else _as_json(cell),)
    return tuple(filter(None, [text_of(value, "answer") for value in values]))


def _is_box(values: list[Any]) -> bool:
    if len(values) != 4 or not all(type(value) in (int, float, Numeral) for value in values):
        return False
    return is_box([float(str(value)) for value in values])


def _as_json(cell: Any) -> str:
    try:
        return json.dumps(_with_numbers(cell), ensure_ascii=False, default=str).encode(errors="replace").decode()
    except RecursionError:
        raise InputError("its answer is nested too deeply") from None


def _with_numbers(value: Any) -> Any:
    """The reader of JSON keeps a fraction as the text that was written."""
    if isinstance(value, dict):
        return {key: _with_numbers(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_with_numbers(each) for each in value]
    return float(value) if isinstance(value, Numeral) else value
