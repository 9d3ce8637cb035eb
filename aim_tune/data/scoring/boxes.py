"""Bounding boxes, by overlap."""

from collections.abc import Sequence

import regex

from aim_tune.data.scoring.task import Task

Box = tuple[float, ...]
"""Four numbers: left, top, right and bottom."""

_COORDINATE = r"-?\d{1,9}(?:\.\d+)?"
_NUMBER = regex.compile(rf"(?<![\w.]){_COORDINATE}(?![\d_]|d\b)")
_FOUR = rf"[\[(]{{1,2}}\s*{_COORDINATE}(?:[\s,()\[\]]+{_COORDINATE}){{3}}\s*[\])]{{1,2}}"
_BRACKETED = regex.compile(_FOUR)
_WHOLE = regex.compile(rf"(?:<\|box_start\|>|<box>)?{_FOUR}(?:<\|box_end\|>|</box>)?\.?")


def is_box(numbers: Sequence[float]) -> bool:
    """Whether four numbers could be two corners, or a corner and a size.

    A list such as [2, 2, 2, 3] is not taken for a box, because it is more likely four people's answers to one question.
    """
    if len(numbers) != 4 or min(numbers[2:]) <= 0:
        return False
    return _has_corners(numbers) or len(set(numbers)) > 2


def whole_box(text: str) -> Box | None:
    if not _WHOLE.fullmatch(text):
        return None
    numbers = tuple(map(float, _NUMBER.findall(text)))
    return numbers if is_box(numbers) else None


def read_box(text: str, task: Task | None = None) -> Box | None:
    """The only four numbers in brackets, or else the only four numbers."""
    boxes = {tuple(map(float, _NUMBER.findall(match[0]))) for match in _BRACKETED.finditer(text)}
    numbers = boxes.pop() if len(boxes) == 1 else tuple(map(float, _NUMBER.findall(text)))
    return numbers if len(numbers) == 4 else None


def overlap(answer: Box, label: Box) -> float:
    """Intersection over union. If the label cannot be two corners, both are read as a corner, a width and a height."""
    if answer == label:
        return 1.0
    if not _has_corners(label):
        answer, label = ((x, y, x + width, y + height) for x, y, width, height in (answer, label))
    shared = _area((*map(max, answer[:2], label[:2]), *map(min, answer[2:], label[2:])))
    return shared / (_area(answer) + _area(label) - shared) if shared else 0.0


def _has_corners(box: Sequence[float]) -> bool:
    return box[0] < box[2] and box[1] < box[3]


def _area(box: Box) -> float:
    return max(0.0, box[2] - box[0]) * max(0.0, box[3] - box[1])
