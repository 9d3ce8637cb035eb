"""The value of a cell as text, a list, a time or the right answers, however the file spells it."""

import ast
import json
import math
import re
import unicodedata
from contextlib import suppress
from typing import Any

from aim_tune.data.files.table import Numeral
from aim_tune.data.scoring.boxes import is_box
from analytic.errors import InputError

_QUOTED = re.compile(r"""'[^'\\]*(?:\\.[^'\\]*)*'|"[^"\\]*(?:\\.[^"\\]*)*\"""", re.DOTALL)
_UNPRINTABLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0b-\x1f\x7f\ufeff\ud800-\udfff]")


def text_of(cell: Any, role: str) -> str:
    """Text stays as it was written: "None", "NA" and "007" are answers, not gaps or numbers."""
    if isinstance(cell, str):
        if not (cell.isascii() and cell.isprintable()):
            cell = unicodedata.normalize("NFC", _UNPRINTABLE.sub("", cell)).replace("\xa0", " ")
        return str(cell.strip())
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    if isinstance(cell, float) and cell.is_integer():  # pandas makes floats of whole numbers if one is missing
        return str(int(cell))
    if isinstance(cell, list | tuple | dict | bytes):
        raise InputError(f"its {role} is a {type(cell).__name__}, not text")
    return str(cell)


def list_of(cell: Any, *, numbers: bool = False) -> list[Any]:
    """The elements of a list, even if Python, NumPy or JSON wrote it as text. Any other value gives a list of one.

    Text that lists numbers, such as "[1, 2]", is split only if `numbers` is true. As an answer, it is more likely one
    value, such as a box, than several alternatives.
    """
    if isinstance(cell, list | tuple):
        return list(cell)
    if isinstance(cell, str) and (text := cell.strip()).startswith("[") and text.endswith("]"):
        with suppress(ValueError, RecursionError):
            values = json.loads(text, parse_float=str)
            if numbers or all(isinstance(value, dict) or text[1:].lstrip().startswith('"') for value in values):
                return list(values)
        if re.fullmatch(r"\[[\s,]*\]", _QUOTED.sub("", text)):
            # NumPy leaves out the commas, and Python would read its ['a' 'b'] as ['ab'].
            with suppress(SyntaxError, ValueError):
                return [ast.literal_eval(quoted) for quoted in _QUOTED.findall(text)]
        if text.startswith("[{"):
            with suppress(SyntaxError, ValueError, TypeError, RecursionError):
                return list(ast.literal_eval(text))
    return [] if cell is None else [cell]


def seconds_of(cell: Any, role: str) -> float | None:
    """A time in seconds, or as minutes:seconds or hours:minutes:seconds."""
    text = text_of(cell, role)
    if not text:
        return None
    if not re.fullmatch(r"-?(?:\d{1,4}:){0,2}\d{1,7}(?:\.\d+)?", text):
        raise InputError(
            f"its {role} {text[:40]!r} is not a time in the video; if it is not one, pass `columns` {role}="
        )
    return sum(float(part) * 60**place for place, part in enumerate(reversed(text.split(":"))))


def labels_in(cell: Any) -> tuple[str, ...]:
    """The right answers in a cell. A list gives several, but a box or a JSON document is one answer."""
    if isinstance(cell, str) and "[" not in cell:
        return (text,) if (text := text_of(cell, "answer")) else ()
    # Arrow stores a list of objects as an object of lists.
    if isinstance(cell, dict) and (isinstance(cell.get("answer"), list) or cell.keys() == {"answer"}):
        cell = cell["answer"]
    values = list_of(cell)
    if all(isinstance(value, dict) and "answer" in value for value in values) and not isinstance(cell, dict):
        values = [value["answer"] for value in values]  # VQA lists one object for each person who answered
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
    """Turn each `Numeral`, which is a decimal number that the JSON reader kept as text, back into a number."""
    if isinstance(value, dict):
        return {key: _with_numbers(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_with_numbers(each) for each in value]
    return float(value) if isinstance(value, Numeral) else value
