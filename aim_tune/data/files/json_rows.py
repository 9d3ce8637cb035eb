"""JSON and JSONL files, told apart by what is in them: POPE keeps JSONL under a .json name."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from aim_tune.data.columns import Columns, plain_name
from aim_tune.data.files.table import Numeral, Row, Table, open_text
from analytic.errors import InputError

_DECODER = json.JSONDecoder(parse_float=Numeral, parse_constant=lambda _: None, strict=False)
_CHUNK_CHARACTERS = 2**18
_ROW_LISTS = ("questions", "annotations", "data", "items", "rows", "records", "examples", "samples", "requests")
_ENVELOPES = ("body", "request", "kwargs")  # where batch files and gateways' logs keep a chat request
_PERCEPTION_TEST = "mc_question"  # the only one of that benchmark's tasks that is answered in words


class _Scanner:
    """Walks a JSON document, holding one value at a time."""

    def __init__(self, file: TextIO, path: Path) -> None:
        self._file, self._path = file, path
        self._text, self._at, self._lines_passed = "", 0, 0

    @property
    def line(self) -> int:
        return self._lines_passed + self._text.count("\n", 0, self._at) + 1

    def peek(self) -> str:
        """The next character that is not white space, or "" at the end."""
        while True:
            while self._text[self._at : self._at + 1].isspace():
                self._at += 1
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                may_be_cut = error.msg.startswith("Unterminated") or len(self._text) - error.pos < 16
                if not (may_be_cut and self._read_more()):
                    self._at = error.pos
                    raise self.error(error.msg) from None
            except (RecursionError, ValueError):
                raise self.error("A value is too long or too deeply nested") from None
            else:
                if len(self._text) - end > 16 or not self._read_more():  # a number may go on in the next chunk
                    self._at = end
                    return value

    def entries(self) -> Iterator[str | None]:
        """Stop at each value of the next array or object, giving its key. The caller reads the value."""
        close = "]" if self._expect("[{") == "[" else "}"
        while self.peek() != close:
            key = str(self.value()) if close == "}" else None
            if key is not None:
                self._expect(":")
            yield key
            if self.peek() != close:
                self._expect(",")
        self._at += 1

    def finish(self) -> None:
        if self.peek():
            raise self.error("more follows the rows; keep them in one list, or one on each line of a .jsonl file")

    def error(self, cause: str) -> InputError:
        return InputError(f"{self._path}, line {self.line}: not valid JSON ({cause}). Correct it there.")

    def _expect(self, characters: str) -> str:
        found = self.peek()
        if not found or found not in characters:
            raise self.error(f"Expecting {' or '.join(characters)}, not {repr(found) if found else 'the end'}")
        self._at += 1
        return found

    def _read_more(self) -> bool:
        chunk = self._file.read(max(_CHUNK_CHARACTERS, len(self._text) - self._at))
        if chunk:
            self._lines_passed = self.line - 1
            self._text, self._at = self._text[self._at :] + chunk, 0
        return bool(chunk)


def read_json(path: Path, columns: Columns) -> Table:
    is_named_json = path.suffix.lower() == ".json"
    with open_text(path) as file:
        scanner = _Scanner(file, path)
        start, first_line = scanner.peek(), scanner.line
        if not start:
            raise InputError(f"{path} is empty.")
        if start == "[":
            return Table("JSON", partial(_listed_rows, path, None))
        if start != "{" and is_named_json:
            raise scanner.error(f"it starts with {start!r}, not with [ or {{; JSON has no comments or code fences")
        try:
            for place, key in enumerate(map(str, scanner.entries())):
                if is_named_json and plain_name(key) in _ROW_LISTS and scanner.peek() == "[":
                    return Table("JSON", partial(_listed_rows, path, key))
                value = scanner.value()
                if is_named_json and place == 0 and _is_id_of_row(key, value, columns):
                    return Table("JSON, keyed by id", partial(_keyed_rows, path))
            if scanner.line > first_line:
                return Table("JSON", partial(_adjoining_rows, path))
        except InputError:
            if is_named_json and scanner.line > first_line + 1:  # else it is one bad line of JSONL
                raise
    return Table("JSONL", partial(_line_rows, path), "line")


def _is_id_of_row(key: str, value: Any, columns: Columns) -> bool:
    if not isinstance(value, dict) or key in _ENVELOPES:
        return False
    if _question_groups(value):
        return True
    return not columns.is_essential(key) and any(map(columns.is_essential, value))


def _question_groups(value: Any) -> dict[str, list[Any]]:
    """The lists of questions under a video's name, by category, as in TempCompass and the Perception Test."""
    if not isinstance(value, dict):
        return {}
    if isinstance(value.get(_PERCEPTION_TEST), list):
        return {"": value[_PERCEPTION_TEST]}
    if not all(isinstance(group, list) for group in value.values()):
        return {}
    asks = any(isinstance(part, dict) and "question" in part for group in value.values() for part in group)
    return value if asks else {}


def _line_rows(path: Path) -> Iterator[Row]:
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            if not line.isspace():
                try:
                    yield _row(number, _DECODER.decode(line.strip().removesuffix(",")))
                except (ValueError, RecursionError) as error:
                    yield Row(number, {}, f"is not valid JSON ({getattr(error, 'msg', 'too long or too deep')})")


def _adjoining_rows(path: Path) -> Iterator[Row]:
    """Objects that each take several lines, as jq writes them."""
    with open_text(path) as file:
        scanner = _Scanner(file, path)
        for number, _ in enumerate(iter(scanner.peek, ""), 1):
            yield _row(number, scanner.value())


def _listed_rows(path: Path, under: str | None) -> Iterator[Row]:
    with open_text(path) as file:
        scanner = _Scanner(file, path)
        for key in scanner.entries() if under else [None]:
            if key == under:
                yield from (_row(number, scanner.value()) for number, _ in enumerate(scanner.entries(), 1))
            else:
                scanner.value()
        scanner.finish()


def _keyed_rows(path: Path) -> Iterator[Row]:
    with open_text(path) as file:
        scanner = _Scanner(file, path)
        for number, key in enumerate(scanner.entries(), 1):
            yield from _rows_under(str(key), scanner.value(), number)
        scanner.finish()


def _rows_under(key: str, value: Any, number: int) -> Iterator[Row]:
    groups = _question_groups(value)
    if not groups:
        row = _row(number, value)
        yield row._replace(cells={"id": key, **row.cells})
    for category, questions in groups.items():
        for place, question in enumerate(questions):
            row = _row(number, question)
            given = {"video": key, "category": category} if category else {"video": key}
            own_id = "-".join(filter(None, [key, category, str(row.cells.get("id", place))]))
            yield row._replace(cells=given | row.cells | {"id": own_id})


def _row(number: int, value: Any) -> Row:
    if not isinstance(value, dict):
        return Row(number, {}, 'is not an object such as {"image": …, "question": …}')
    for envelope in _ENVELOPES:
        if isinstance(value.get(envelope), dict):
            value.update(value.pop(envelope))
    return Row(number, value)
