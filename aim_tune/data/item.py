"""Validation items, and a slice of them."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from aim_tune.data.custom_metric import CustomMetric
from aim_tune.data.media import Media, joint_digest
from aim_tune.data.metrics import AUTO, CHOICE, METRICS, PROSE, YES_NO, Metric, metric_for_label, metric_for_output
from aim_tune.data.scoring.kinds import label_text
from aim_tune.data.scoring.options import LETTERS
from aim_tune.data.scoring.prose import is_long
from aim_tune.data.scoring.task import Task
from aim_tune.data.scoring.unwrap import after_reasoning, unwrap
from analytic.errors import InputError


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
    metric: str = AUTO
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
        """Score `output` against the labels. With no labels the value is 0, and only `parsed` means anything."""
        if not self.answers:
            return Score(0.0, self._metric_for(output).read(output, self._task) is not None)
        if self.custom:
            value = self._custom_score(output, self.answers)
            return Score(value or 0.0, value is not None)
        if self.metric not in METRICS:
            raise InputError(f"Item {self.id} is scored by {self.metric}, which is not loaded. Pass it as `metric`.")
        output = self._spelled_out(output)
        credits = []
        for metric, labels in self._labels().items():
            if (answer := metric.read(output, self._task)) is not None:
                credits.append(metric.credit(answer, labels) if labels else 0.0)
        return Score(max(credits, default=0.0), bool(credits))

    def agreement(self, output: str, reference: str) -> float | None:
        """The score of `output` with the unreduced model's `reference` as the label. None if neither has an answer."""
        if self.custom:
            # A user's function is written for their labels, and may fail on a sentence in the place of one.
            with suppress(InputError):
                return self._custom_agreement(output, reference)
        output, reference = self._spelled_out(output), self._spelled_out(reference)
        metric = self._metric_for(reference)
        answer, expected = metric.read(output, self._task), metric.read(reference, self._task)
        if answer is None or expected is None:
            return None if answer is None and expected is None else 0.0
        return metric.credit(answer, [expected])

    def is_prose(self, reference: str) -> bool:
        """Whether agreement with `reference` is a graded similarity of text."""
        return not self.custom and self._metric_for(reference) is PROSE

    @property
    def chance(self) -> float:
        """The score of guessing blindly."""
        if self.metric == "choice":
            return max(1, len(self.answers)) / len(self.options)
        is_yes_no = self.metric == "yes-no" or (self.metric.startswith(AUTO) and list(self._labels()) == [YES_NO])
        return 0.5 if is_yes_no else 0.0

    @cached_property
    def _task(self) -> Task:
        return Task(self.question, self.options, tuple(map(label_text, self.answers)))

    def _labels(self) -> dict[Metric, list[Any]]:
        """The parsed labels, grouped by the metric that reads them. Only "auto" can give more than one group."""
        values: dict[Metric, list[Any]] = {}
        for answer in self.answers:
            metric = metric_for_label(self.metric, answer)
            values.setdefault(metric, [])
            if (value := metric.read_label(answer, self._task)) is not None:
                values[metric].append(value)
        return values

    def _metric_for(self, reference: str) -> Metric:
        if not self.answers:
            metric = metric_for_output(self.metric, reference)
            # A lettered list may be instructions and not options. A long answer that names no letter shows that it is.
            is_open = metric is CHOICE and metric.read(reference, self._task) is None and is_long(unwrap(reference))
            return metric_for_output(AUTO, reference) if is_open else metric
        metrics = list(self._labels())
        return next((metric for metric in metrics if metric.read(reference, self._task) is not None), metrics[0])

    def _spelled_out(self, output: str) -> str:
        """The text of the option that an output names, for a metric that compares texts and not letters."""
        if not self.options or self.metric == "choice":
            return output
        letter = CHOICE.read(output, self._task)
        return self.options[LETTERS.index(letter)] if letter else output

    def _custom_score(self, output: str, answers: tuple[str, ...]) -> float | None:
        answer = after_reasoning(output)
        return self.custom(answer, answers) if self.custom and answer else None

    def _custom_agreement(self, output: str, reference: str) -> float | None:
        expected = after_reasoning(reference)
        labels = self.answers or (expected,)
        unread = [self._custom_score(text, labels) is None for text in (output, reference)]
        if any(unread):
            return None if all(unread) else 0.0
        if after_reasoning(output) == expected:
            return 1.0
        return self._custom_score(output, (expected,)) or 0.0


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
