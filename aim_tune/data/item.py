"""Validation items, and a slice of them."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from aim_tune.data.custom_metric import CustomMetric
from aim_tune.data.media import Media, joint_digest
from aim_tune.data.metrics import METRICS, Metric


@dataclass(frozen=True)
class Score:
    value: float
    """From 0 to 1."""
    parsed: bool
    """Whether an answer could be read from the output at all."""


@dataclass(frozen=True)
class Item:
    id: str
    row: int
    """Where the user finds it: the line of a CSV, TSV or JSONL file, or else its place among the rows, from 1."""
    media: tuple[Media, ...]
    question: str
    """The whole prompt: hint, question, options and the answer instruction."""
    answers: tuple[str, ...] = ()
    """Empty without labels. For multiple choice, the letter of the right option."""
    options: tuple[str, ...] = ()
    category: str = ""
    metric: str = "exact"
    custom: CustomMetric | None = field(default=None, repr=False)

    def score(self, output: str) -> Score:
        """An item with no labels scores 0, but still tells whether the output could be read."""
        if self.custom and self.answers:
            value = self.custom(output, self.answers)
            return Score(value or 0.0, value is not None)
        answer = self._read(output)
        if answer is None or not self.answers:
            return Score(0.0, answer is not None)
        return Score(self._rules.credit(answer, self._labels), True)

    def same_answer(self, a: str, b: str) -> bool:
        """Whether two outputs give one answer. Outputs that cannot be read agree only word for word."""
        if a.strip() == b.strip():
            return True
        if self.custom:
            return self.custom(a, (b.strip(),)) == self.custom(b, (a.strip(),)) == 1
        first, second = self._read(a), self._read(b)
        if first is None or second is None:
            return False
        return self._rules.credit(first, [second]) == self._rules.credit(second, [first]) == 1

    @property
    def chance(self) -> float:
        """The score of guessing blindly."""
        if self.metric == "choice":
            return max(1, len(self.answers)) / len(self.options)
        return 0.5 if self.metric == "yes-no" else 0.0

    @property
    def max_new_tokens(self) -> int:
        """Room for the answer, even at a token for each character of a short label."""
        return max(self._rules.max_new_tokens, min(4 + max(map(len, self.answers), default=0), 64))

    @property
    def _rules(self) -> Metric:
        return METRICS["free-form" if self.custom else self.metric]

    @cached_property
    def _labels(self) -> list[Any]:
        return [self._read(answer) for answer in self.answers]

    def _read(self, output: str) -> Any:
        return self._rules.read(output, self.options)


@dataclass(frozen=True)
class Slice:
    items: tuple[Item, ...]
    name: str
    notes: tuple[str, ...] = ()
    """What the user should be told about how it was read."""
    is_demo: bool = False

    @cached_property
    def digest(self) -> str:
        """A hash of what is asked, of which media, and how it is scored; not of where the files lie."""
        return joint_digest(
            *(
                (i.question, i.answers, i.category, i.metric, i.custom and i.custom.digest, [m.digest for m in i.media])
                for i in self.items
            )
        )
