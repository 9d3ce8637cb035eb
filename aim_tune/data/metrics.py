"""The table of metrics: how each asks for an answer, reads one, and credits it."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from aim_tune.data import answers

SHORT_ANSWER = "\nAnswer the question using a single word or phrase."
RELAXED_TOLERANCE = 0.05


def _any_equal(answer: Any, labels: Sequence[Any]) -> float:
    return float(answer in labels)


def _vqa_accuracy(answer: str, labels: Sequence[str]) -> float:
    """min(1, matches / 3), averaged over the ways to leave one of the labels out."""
    if len(labels) < 4:  # too few for three to agree once one is left out
        return _any_equal(answer, labels)
    matches = labels.count(answer)
    return sum(min(3, matches - (label == answer)) for label in labels) / (3 * len(labels))


def _relaxed_accuracy(answer: float | str, labels: Sequence[float | str]) -> float:
    if isinstance(answer, str):
        return _any_equal(answer, labels)
    numbers = (label for label in labels if isinstance(label, float))
    return float(
        any(abs(answer - label) / abs(label) <= RELAXED_TOLERANCE if label else not answer for label in numbers)
    )


def _word_f1(answer: str, labels: Sequence[str | None]) -> float:
    said = Counter(answer.split())
    wanted = (Counter((label or "").split()) for label in labels)
    return max(2 * (said & label).total() / (said.total() + label.total()) for label in wanted)


@dataclass(frozen=True)
class Metric:
    summary: str
    read: Callable[[str, tuple[str, ...]], Any]
    """An output or a label, and the item's options, to a value that can be compared; None if there is none."""
    credit: Callable[[Any, Sequence[Any]], float]
    instruction: str
    """With what joins it to the question: a space for yes or no, as in MME, and else a new line, as in LLaVA."""
    max_new_tokens: int


def _open(read: Callable[[str], Any]) -> Callable[[str, tuple[str, ...]], Any]:
    return lambda output, _options: read(output)


METRICS = {
    "choice": Metric(
        "multiple choice",
        answers.read_choice,
        _any_equal,
        "\nAnswer with the option's letter from the given choices directly.",
        16,
    ),
    "yes-no": Metric("yes or no", _open(answers.read_yes_no), _any_equal, " Answer yes or no.", 8),
    "count": Metric("the first number, exactly", _open(answers.read_count), _any_equal, "\nAnswer with a number.", 12),
    "exact": Metric("normalised exact match", _open(answers.read_short_text), _any_equal, SHORT_ANSWER, 16),
    "vqa": Metric("VQA's ten-answer accuracy", _open(answers.read_vqa), _vqa_accuracy, SHORT_ANSWER, 16),
    "relaxed": Metric(
        "ChartQA's, numbers within 5%", _open(answers.read_quantity), _relaxed_accuracy, SHORT_ANSWER, 16
    ),
    "free-form": Metric("word F1 with the reference", _open(answers.read_text), _word_f1, "", 64),
}
