"""JSON, field by field."""

import json
import re
from itertools import zip_longest
from typing import Any

from aim_tune.data.scoring.boxes import is_box, overlap
from aim_tune.data.scoring.dates import same_date, whole_date
from aim_tune.data.scoring.numbers import same_number, whole_number
from aim_tune.data.scoring.phrases import phrase_key
from aim_tune.data.scoring.prose import is_long, similarity
from aim_tune.data.scoring.task import Task
from aim_tune.data.scoring.words import plain
from aim_tune.data.scoring.yes_no import whole_yes_no

_DECODER = json.JSONDecoder(strict=False)
_OPENING = re.compile(r"""\{\s*["'}]|\[\s*["'{]""")
_MOST_DEPTH = 50
_MOST_REPAIRED_CHARACTERS = 50_000


Document = dict[str, Any] | list[Any]
"""Parsed JSON. An empty object or list is a valid answer, so test for a missing answer with `is None`."""


def whole_json(text: str) -> Document | None:
    """The object or list that is all of a text."""
    if not text.startswith(("{", "[")):
        return None
    try:
        return _tidy(_DECODER.decode(text))
    except (ValueError, RecursionError):
        return None


def is_mostly_json(text: str) -> bool:
    """Whether most of a text is an object, or a list of objects or texts, as after "Here is the JSON:"."""
    start = _OPENING.search(text)
    if start is None:
        return False
    try:
        length = _DECODER.raw_decode(text, start.start())[1] - start.start()
    except (ValueError, RecursionError):
        return start.start() == 0
    return 2 * length >= len(text) or text[: start.start()].rstrip().endswith(":")


def read_json(text: str, task: Task | None = None) -> Document | None:
    """The first object or list in a text. Single quotes, trailing commas and a missing end are forgiven."""
    starts = [at for at in (text.find("{"), text.find("[")) if at >= 0]
    if not starts:
        return None
    text = text[min(starts) :]
    try:
        return _tidy(_DECODER.raw_decode(text)[0])
    except (ValueError, RecursionError):
        return _repaired(text[:_MOST_REPAIRED_CHARACTERS])


def field_accuracy(answer: Document, label: Document) -> float:
    """The share of right values, among the label's and those that the answer adds."""
    right, total = _compare(answer, label)
    return right / total


def _repaired(text: str) -> Document | None:
    import json_repair

    try:
        root = json_repair.loads(text, skip_json_loads=True)
        # The library makes something of any bracket, so a stub or a remark in brackets comes back with no values.
        has_values = isinstance(root, dict | list) and any(root.values() if isinstance(root, dict) else root)
        return _tidy(root) if has_values else None
    except (ValueError, RecursionError):
        return None


def _tidy(value: Any, depth: int = _MOST_DEPTH) -> Any:
    """Put keys in lower case, and drop null and empty fields, because they mean the same as missing ones."""
    if depth < 0:
        raise RecursionError
    if isinstance(value, dict):
        return {key.strip().lower(): _tidy(each, depth - 1) for key, each in value.items() if each not in (None, "")}
    if isinstance(value, list):
        return [_tidy(each, depth - 1) for each in value]
    return value


def _compare(answer: Any, label: Any) -> tuple[float, int]:
    """The credit earned, and the number of values that it is out of."""
    if _is_box(label) and _is_four_numbers(answer):
        return overlap(tuple(answer), tuple(label)), 1
    if isinstance(answer, dict) and isinstance(label, dict):
        pairs = [(answer.get(key), label.get(key)) for key in label | answer]
    elif isinstance(answer, list) and isinstance(label, list):
        pairs = _aligned(answer, label)
    elif isinstance(answer, dict | list) or isinstance(label, dict | list):
        return 0.0, max(_size(answer), _size(label))
    else:
        return _same_value(answer, label), 1
    results = [_compare(first, second) for first, second in pairs] or [(1.0, 1)]
    return sum(right for right, _ in results), sum(total for _, total in results)


def _aligned(answer: list[Any], label: list[Any]) -> list[tuple[Any, Any]]:
    """Elements paired in order, so that one that is missing does not make all the later ones wrong."""
    from rapidfuzz.distance import Levenshtein

    keys = ([json.dumps(each, sort_keys=True).lower() for each in side] for side in (answer, label))
    pairs: list[tuple[Any, Any]] = []
    for step in Levenshtein.opcodes(*keys):
        pairs += zip_longest(answer[step.src_start : step.src_end], label[step.dest_start : step.dest_end])
    return pairs


def _same_value(answer: Any, label: Any) -> float:
    if answer is None or label is None:
        return float(answer is label)
    said, wanted = plain(str(answer)), plain(str(label))
    if said == wanted:
        return 1.0
    if (first := whole_date(said)) and (second := whole_date(wanted)):
        return float(same_date(first, second))
    if (number := whole_number(said)) and (other := whole_number(wanted)):
        return float(same_number(number, other))
    if verdict := whole_yes_no(wanted):
        return float(whole_yes_no(said) == verdict)
    return similarity(said, wanted) if is_long(wanted) else float(phrase_key(said) == phrase_key(wanted))


def _is_four_numbers(value: Any) -> bool:
    if not isinstance(value, list) or len(value) != 4:
        return False
    return all(type(each) in (int, float) and abs(each) < 10**9 for each in value)


def _is_box(value: Any) -> bool:
    return _is_four_numbers(value) and is_box(value)


def _size(value: Any) -> int:
    if _is_box(value) or not isinstance(value, dict | list):
        return 1
    return max(1, sum(map(_size, value.values() if isinstance(value, dict) else value)))
