"""The options of a multiple-choice question, and which of them a label means."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any, Literal

from aim_tune.data.cells import list_of, text_of
from aim_tune.data.scoring.options import LETTERS
from aim_tune.data.scoring.words import key_words
from analytic.errors import InputError

Clue = Literal["columns from 0", "columns from 1", "quoted", "number among texts"]
"""A hint at whether a numeric label is an index or an option's text.

It is how the row's option columns are numbered, or whether the file stores the label as a string or as a number.
"""

_LETTERED = re.compile(r"(?:\(([A-Za-z])\)|([A-Za-z])[.):](?=\s|\w\w))\s*(.+)", re.DOTALL)
_LETTER = re.compile(r"(?:option\s+)?\(?([a-z])[.):]?", re.IGNORECASE)
_NUMBER = re.compile(r"(?!0\d)\d{1,6}(?:\.\d+)?(?:[eE]\+?0?\d)?")


def options_in_cells(cells: list[Any]) -> tuple[str, ...]:
    """The options, from one cell that lists them or from one cell each. Prefixes such as "A. " are removed."""
    values = _listed(cells[0]) if len(cells) == 1 else cells
    options = [text_of(value, "option") for value in values]
    while options and not options[-1]:
        options.pop()
    if "" in options:
        raise InputError(f"option {LETTERS[min(options.index(''), 25)]} is empty, but later ones are not")
    if len(options) == 1:
        raise InputError(f'it has one option, {options[0][:60]!r}; list them as ["first", "second"] or first|second')
    if len(options) > len(LETTERS):
        raise InputError(f"it has {len(options)} options, and there are letters for {len(LETTERS)}")
    unlettered = _lettered_run(options)
    return unlettered if len(unlettered) == len(options) else tuple(options)


def options_in_question(question: str) -> tuple[str, ...]:
    """Options that are already written out in the question: "A. …" on a line each, or "(A) … (B) …"."""
    if "\n" not in question and "(B)" not in question:
        return ()
    lines = [line.strip() for line in re.split(r"\n|(?=\([A-Z]\) )", question) if line.strip()]
    runs = (_lettered_run(lines[at:]) for at in reversed(range(len(lines))) if lines[at].startswith(("A", "(A")))
    return next((run for run in runs if len(run) > 1), ())


def _listed(cell: Any) -> list[Any]:
    if isinstance(cell, dict):
        return [cell[key] for key in sorted(cell, key=lambda key: (len(key), key))]
    values = list_of(cell, numbers=True)
    if isinstance(cell, str) and values == [cell]:
        return next((cell.split(mark) for mark in "\n|;" if mark in cell.strip()), values)
    return values


def _lettered_run(lines: list[str]) -> tuple[str, ...]:
    run = []
    for letter, line in zip(LETTERS, lines, strict=False):
        match = _LETTERED.fullmatch(line)
        if not match or (match[1] or match[2]).upper() != letter:
            break
        run.append(match[3])
    return tuple(run)


@dataclass(frozen=True)
class Label:
    """A multiple-choice label, and the position of the option that it names under each way of reading it."""

    text: str
    options: tuple[str, ...]
    readings: dict[str, int]
    """The option's position for each way that fits: "letter", "text", "index" (from 0) or "number" (from 1)."""
    is_declared: bool
    clue: Clue | None


def read_label(text: str, options: tuple[str, ...], declared: str | None, clue: Clue | None) -> Label:
    """Find every way in which `text` could name an option. If the column's role has `declared` a way, only that one."""
    readings = {}
    lettered = _LETTERED.fullmatch(text)
    if letter := _LETTER.fullmatch(text):
        readings["letter"] = LETTERS.index(letter[1].upper()) if letter[1].isascii() else -1
    elif lettered and (at := LETTERS.index((lettered[1] or lettered[2]).upper())) == _position(lettered[3], options):
        readings["letter"] = at
    readings["text"] = _position(text, options)
    if _is_whole_number(text):
        number = int(float(text))
        readings.update(index=number, number=number - 1)
        if readings["text"] < 0:
            readings["text"] = _position(str(number), options)
    readings = {way: at for way, at in readings.items() if 0 <= at < len(options) and declared in (None, way)}
    if not readings:
        raise _not_among(text, options)
    return Label(text, options, readings, declared is not None, clue)


def _is_whole_number(text: str) -> bool:
    """True also for the forms in which a spreadsheet may have saved one, such as 2.0 or 2E+00."""
    return bool(_NUMBER.fullmatch(text)) and float(text).is_integer()


def _position(text: str, options: tuple[str, ...]) -> int:
    if text in options:
        return options.index(text)
    for form in (str.casefold, key_words) if len(text) > 1 else (str.casefold,):  # "A" is a letter, not an article
        matches = [at for at, option in enumerate(options) if form(option) == form(text)]
        if len(matches) == 1:
            return matches[0]
    return -1


def _not_among(text: str, options: tuple[str, ...]) -> InputError:
    listed = ", ".join(repr(option[:30]) for option in options)
    return InputError(f"the answer {text[:60]!r} is not among its {len(options)} options ({listed})")


class Convention:
    """How a file writes its labels, learnt from all of its rows.

    Among the options 3, 2 and 1, the label "2" is B as text and C as an index. One row cannot tell which is meant,
    but the rows that allow only one reading can.
    """

    def __init__(self) -> None:
        self._sure: Counter[str] = Counter()
        self._has_zero = self._has_last = False
        self.counted_from: set[int] = set()
        """Whether the labels resolved so far were counted from 0 or from 1, if they were numbers of options."""

    def learn(self, label: Label) -> None:
        ways = {"index" if way == "number" else way for way in label.readings}
        if len(ways) > 1 or (ways == {"index"} and _has_numeric_option(label)):
            return
        self._sure.update(ways)
        if ways == {"index"} and not label.is_declared:
            self._has_zero |= "number" not in label.readings
            self._has_last |= "index" not in label.readings and label.clue != "columns from 1"

    def check(self) -> None:
        """Refuse a file that seems to count from 1: skipping its "bad" rows would leave the others off by one."""
        if self._has_last and not self._has_zero and self._mostly_indices():
            raise InputError(
                "The answers are numbers that are never 0, and some are past the last option if counted from 0. "
                "If they count from 1, pass `columns` answer_number=COLUMN; if from 0, `columns` answer_index=COLUMN."
            )

    def position(self, label: Label) -> int:
        way = self._way(label)
        if way == "index" and label.clue == "columns from 1" and not (self._has_zero or label.is_declared):
            way = "number"
        if way is None and label.readings.get("text", -1) == label.readings.get("index"):
            way = "text"
        if way is None:
            raise InputError(
                f"the answer {label.text!r} could be an option's text or its index; say which with "
                "`columns` answer_text=COLUMN or `columns` answer_index=COLUMN"
            )
        if way not in label.readings:
            raise _not_among(label.text, label.options)
        if way in ("index", "number"):
            self.counted_from.add(int(way == "number"))
        return label.readings[way]

    def _way(self, label: Label) -> str | None:
        readings, sure = label.readings, self._sure
        if label.is_declared:
            return next(iter(readings))
        if "letter" in readings:
            return "text" if "text" in readings and sure["text"] > sure["letter"] else "letter"
        if not _is_whole_number(label.text):
            return "text"
        if not ("text" in readings or _has_numeric_option(label)) or self._mostly_indices():
            return "index"
        if sure["text"] > sure["index"]:
            return "text"
        if label.clue in ("columns from 0", "number among texts"):
            return "index"
        return "text" if label.clue == "quoted" or readings.keys() == {"text"} else None

    def _mostly_indices(self) -> bool:
        return 2 * self._sure["index"] > self._sure.total()


def _has_numeric_option(label: Label) -> bool:
    return any(map(_is_whole_number, label.options))
