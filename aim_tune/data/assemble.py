"""Turn a record into an item: build its chat, open its media, resolve its label and choose its metric."""

import re
from collections import Counter
from dataclasses import dataclass, field

from aim_tune.data.chat import Slot, Turn, joined, split_at_placeholders, text_in
from aim_tune.data.choices import Convention
from aim_tune.data.custom_metric import CustomMetric
from aim_tune.data.item import Item, Message
from aim_tune.data.limits import MAX_MEDIA
from aim_tune.data.locate import Locator
from aim_tune.data.metrics import AUTO, metric_for_label
from aim_tune.data.placement import Pages, place_media
from aim_tune.data.prompt import CHOOSE, Benchmark, benchmark_named, is_instructed, list_options
from aim_tune.data.record import Record
from aim_tune.data.scoring.options import LETTERS
from aim_tune.data.scoring.task import Task
from analytic.errors import InputError

_ASKS_DATE = re.compile(r"\bdate\b", re.IGNORECASE)
_COUNT_OF_DAYS = re.compile(r"[2-5]\d{4}")  # from 1954 to 2064


@dataclass(frozen=True)
class Assembler:
    convention: Convention
    locator: Locator
    metric: str | CustomMetric | None
    """The metric that the user asked for, if any."""
    fitting_metrics: dict[str, str]
    """For each category, the metric that fits its labels."""
    benchmark: Benchmark | None
    adds_instructions: bool
    added: Counter[str] = field(default_factory=Counter)
    """A description of each text that was added to prompts so far, with the number of prompts that got it."""

    def item(self, record: Record, row: int, item_id: str, category: str) -> Item:
        benchmark = self.benchmark or benchmark_named(record.id)
        custom = self.metric if isinstance(self.metric, CustomMetric) else None
        metric = custom.name if custom else self._metric(record, category, benchmark)
        answers = record.answers
        if record.labels:
            names = LETTERS if custom or metric == "choice" else record.options
            answers = tuple(dict.fromkeys(names[self.convention.position(label)] for label in record.labels))
        if isinstance(self.metric, str):
            _check_metric(metric, answers, record.options)
        elif not custom:
            _check_dates(record.question, answers)

        additions = self._additions(record, benchmark)
        messages = self._messages(record, "".join(additions.values()), item_id)
        item = Item(item_id, row, messages, answers, record.options, category, metric, custom)
        if len(item.media) > MAX_MEDIA:
            raise InputError(f"it has {len(item.media)} images, pages or videos, and the limit is {MAX_MEDIA}")
        self.added.update(additions.keys())
        return item

    def _metric(self, record: Record, category: str, benchmark: Benchmark | None) -> str:
        if isinstance(self.metric, str) and not (record.options and self.metric.startswith(AUTO)):
            fitting = self.fitting_metrics.get(category, "")
            return fitting if fitting.startswith(f"{self.metric}-") else self.metric  # "date" becomes "date-dmy"
        if record.options:
            return "choice"
        if not record.answers:
            return AUTO
        return benchmark.metric if benchmark and benchmark.metric else self.fitting_metrics[category]

    def _additions(self, record: Record, benchmark: Benchmark | None) -> dict[str, str]:
        """The texts to add after the question, keyed by a description. They never depend on the label or the metric."""
        additions = {}
        instruction, source = "", ""
        if record.unlisted_options:
            additions["the options, with their letters"] = list_options(record.unlisted_options)
            instruction = CHOOSE
        elif benchmark and not record.lists_options:
            instruction, source = benchmark.instruction, f" ({benchmark.name}'s instruction)"
        if instruction and self.adds_instructions:
            asked = [turn for turn in record.turns[:-1] if turn.role == "system"] + record.turns[-1:]
            if not any(is_instructed(text_in(turn.parts)) for turn in asked):
                additions[f'"{instruction.strip()}"{source}'] = instruction
        return additions

    def _messages(self, record: Record, addition: str, item_id: str) -> tuple[Message, ...]:
        def locate(slot: Slot) -> Pages:
            return self.locator.media(slot.kind, slot.reference, record.span, item_id)

        last = Turn("user", joined(record.turns[-1].parts, split_at_placeholders(addition)))
        listed = [self.locator.media(role, value, record.span, item_id) for role, value in record.media]
        return place_media([*record.turns[:-1], last], listed, locate)


def _check_dates(question: str, answers: tuple[str, ...]) -> None:
    """A spreadsheet keeps a date as a count of days, and saves that if the cell has lost its format."""
    if _ASKS_DATE.search(question) and (days := next(filter(_COUNT_OF_DAYS.fullmatch, answers), None)):
        raise InputError(
            f"its answer {days} looks like a spreadsheet's number for a date; format that column as dates and save it "
            "again, or if it is a number, pass `metric` auto"
        )


def _check_metric(metric: str, answers: tuple[str, ...], options: tuple[str, ...]) -> None:
    if metric == "choice" and not options:
        raise InputError("it has no options for `metric` choice; name their column with `columns` options=COLUMN")
    for answer in answers:
        if metric_for_label(metric, answer).read_label(answer, Task(options=options)) is None:
            raise InputError(f"the metric {metric} cannot read its answer {answer[:60]!r}; try another `metric`")
