"""The table of metrics: how each reads a label, finds an answer in an output, and credits it."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from aim_tune.data.scoring import boxes, dates, fields, numbers, options, phrases, prose, published, yes_no
from aim_tune.data.scoring.kinds import kind_of_label, kind_of_output, label_text
from aim_tune.data.scoring.task import Task
from aim_tune.data.scoring.unwrap import statements, unwrap

Credit = Callable[[Any, Sequence[Any]], float]


@dataclass(frozen=True, eq=False)
class Metric:
    summary: str
    find: Callable[[str, Task], Any]
    """The answer in an unwrapped text, as a value that can be compared. None if there is none."""
    credit: Credit
    """Scores an answer from 0 to 1, given the parsed labels."""
    reads_whole: bool = False
    """Whether the answer is all of the text, and not a short value that is stated somewhere in it."""

    def read(self, output: str, task: Task) -> Any:
        return _read(self, output, task)

    def read_label(self, label: str, task: Task) -> Any:
        return _read(self, label, task._replace(labels=(label_text(label),)))


@lru_cache(maxsize=2**12)
def _read(metric: Metric, output: str, task: Task) -> Any:
    text = unwrap(output)
    for statement in [text] if metric.reads_whole else statements(text):
        if statement and (answer := metric.find(statement, task)) is not None:
            return answer
    return None


def _best(compare: Callable[..., float], **settings: Any) -> Credit:
    """Credit for the label that suits the answer best."""
    return lambda answer, labels: float(max(map(partial(compare, answer, **settings), labels)))


_EQUAL = _best(operator.eq)
_ORDERS = {"dmy": "day first", "mdy": "month first"}

_BY_KIND = {
    "choice": Metric("multiple choice", options.read_choice, _EQUAL),
    "yes-no": Metric("yes or no", yes_no.read_yes_no, _EQUAL),
    "count": Metric("whole numbers, by value", numbers.read_number, _best(numbers.same_number)),
    "number": Metric("numbers and amounts, by value", numbers.read_number, _best(numbers.same_number)),
    "date": Metric("dates, in which 03/06 can be either day", dates.read_date, _best(dates.same_date)),
    **{
        f"date-{order}": Metric(f"dates, {words}", dates.read_date, _best(dates.same_date, order=order))
        for order, words in _ORDERS.items()
    },
    "json": Metric("JSON, field by field", fields.read_json, _best(fields.field_accuracy), reads_whole=True),
    "box": Metric("boxes, by overlap", boxes.read_box, _best(boxes.overlap), reads_whole=True),
    "exact": Metric("short text, but for case and punctuation", phrases.read_phrase, _EQUAL),
    "free-form": Metric("text, by graded similarity", prose.read_prose, _best(prose.similarity), reads_whole=True),
    "vqa": Metric("VQA's ten-answer accuracy", published.read_vqa, published.vqa_accuracy, reads_whole=True),
    "relaxed": Metric(
        "ChartQA's, numbers within 5%", published.read_relaxed, published.relaxed_accuracy, reads_whole=True
    ),
}

AUTO = "auto"
METRICS = {name: metric.summary for name, metric in _BY_KIND.items()}
"""Every name that an item's metric can have, with a few words on it."""
METRICS[AUTO] = "each answer by its kind"
METRICS |= {f"{AUTO}-{order}": f"each answer by its kind, dates {words}" for order, words in _ORDERS.items()}
CHOICE, YES_NO, PROSE = _BY_KIND["choice"], _BY_KIND["yes-no"], _BY_KIND["free-form"]


def metric_for_label(name: str, label: str) -> Metric:
    """The metric of this name, or under "auto" the one for the label's kind."""
    return _BY_KIND.get(name) or _of_kind(kind_of_label(label_text(label)), name)


def metric_for_output(name: str, output: str) -> Metric:
    """As `metric_for_label`, for a row with no label, where the unreduced model's output takes its place."""
    return _BY_KIND.get(name) or _of_kind(kind_of_output(unwrap(output)), name)


def _of_kind(kind: str, name: str) -> Metric:
    order = name.removeprefix(AUTO)
    return _BY_KIND.get(kind + order) or _BY_KIND[kind]
