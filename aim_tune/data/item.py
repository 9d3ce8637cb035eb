"""Validation items, and a slice of them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from aim_tune.data.custom_metric import CustomMetric
from aim_tune.data.media import Media, joint_digest
from aim_tune.data.metrics import METRICS, Metric
from aim_tune.data.scoring.unwrap import after_reasoning


@dataclass(frozen=True)
class Message:
    role: str
    """System, user or assistant."""
    parts: tuple[str | Media, ...]

    @property
    def text(self) -> str:
        return "\n".join(part for part in self.parts if isinstance(part, str))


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
    messages: tuple[Message, ...]
    """The chat as the model gets it, up to the last turn of the user."""
    answers: tuple[str, ...] = ()
    """Empty without labels. For multiple choice, the letter of the right option."""
    options: tuple[str, ...] = ()
    category: str = ""
    metric: str = "exact"
    custom: CustomMetric | None = field(default=None, repr=False)

    @cached_property
    def media(self) -> tuple[Media, ...]:
        return tuple(part for message in self.messages for part in message.parts if isinstance(part, Media))

    @property
    def question(self) -> str:
        """The text of the user's last turn."""
        return next((message.text for message in reversed(self.messages) if message.role == "user"), "")

    def chat(self, media_part: Callable[[Media], dict[str, Any] | None]) -> list[dict[str, Any]]:
        """The messages in the layout of chat templates and APIs, without the media for which `media_part` is None."""
        chat = []
        for message in self.messages:
            parts = [{"type": "text", "text": p} if isinstance(p, str) else media_part(p) for p in message.parts]
            chat.append({"role": message.role, "content": [part for part in parts if part is not None]})
        return chat

    def score(self, output: str) -> Score:
        """An item with no labels scores 0, but still tells whether the output could be read."""
        if self.custom and self.answers:
            value = self.custom(output, self.answers)
            return Score(value or 0.0, value is not None)
        answer = self._read(output)
        if answer is None or not self.answers:
            return Score(0.0, answer is not None)
        return Score(self._rules.credit(answer, self._labels), True)

    def agreement(self, output: str, reference: str) -> float | None:
        """The score of `output` with the unreduced model's `reference` as the label. None if neither has an answer."""
        first, second = self._read(output), self._read(reference)
        if first is None or second is None:
            return None if first is None and second is None else 0.0
        return self._rules.credit(first, [second])

    def is_prose(self, reference: str) -> bool:
        """Whether agreement with `reference` is a graded similarity of text."""
        return self._rules is METRICS["free-form"]

    @property
    def chance(self) -> float:
        """The score of guessing blindly."""
        if self.metric == "choice":
            return max(1, len(self.answers)) / len(self.options)
        return 0.5 if self.metric == "yes-no" else 0.0

    @property
    def _rules(self) -> Metric:
        return METRICS["free-form" if self.custom else self.metric]

    @cached_property
    def _labels(self) -> list[Any]:
        return [self._read(answer) for answer in self.answers]

    def _read(self, output: str) -> Any:
        return self._rules.read(after_reasoning(output), self.options)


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
                (
                    i.chat(lambda media: {media.kind: media.digest}),
                    i.answers,
                    i.category,
                    i.metric,
                    i.custom and i.custom.digest,
                )
                for i in self.items
            )
        )
