"""From a record to an item: its right option, its metric, its prompt and its media."""

from dataclasses import dataclass

from aim_tune.data.answers import LETTERS
from aim_tune.data.choices import Convention
from aim_tune.data.custom_metric import CustomMetric
from aim_tune.data.item import Item, Message
from aim_tune.data.locate import Locator
from aim_tune.data.metrics import METRICS
from aim_tune.data.prompt import guess_metric, spell_yes_no, write_prompt
from aim_tune.data.record import Record
from analytic.errors import InputError


@dataclass(frozen=True)
class Assembler:
    convention: Convention
    locator: Locator
    metric: str | CustomMetric | None
    is_chartqa: bool
    adds_instructions: bool

    def item(self, record: Record, row: int, item_id: str, category: str) -> Item:
        custom = self.metric if isinstance(self.metric, CustomMetric) else None
        named = self.metric if isinstance(self.metric, str) else None
        answers = record.answers if custom else spell_yes_no(record.question, record.answers)
        if record.labels:
            names = LETTERS if named in (None, "choice") else record.options
            answers = tuple(dict.fromkeys(names[self.convention.position(label)] for label in record.labels))
        metric = named or self._guess(record, answers)
        if metric == "choice" and not record.options:
            raise InputError("it has no options for --metric choice; name their column with --column options=COLUMN")
        for answer in () if custom else answers:
            if METRICS[metric].read(answer, record.options) is None:
                raise InputError(f"the metric {metric} cannot read its answer {answer[:60]!r}; try another --metric")

        listed = () if record.options_are_written else record.options
        # Without labels the question is someone's real prompt, and there is no form that the answer has to take.
        instructs = self.adds_instructions and bool(answers or listed or named)
        instruction = METRICS[metric].instruction if instructs else ""
        media = [self.locator.media(role, value, record.span, item_id) for role, value in record.media]
        question = write_prompt(record.question, hint=record.hint, options=listed, instruction=instruction)
        return Item(
            id=item_id,
            row=row,
            messages=(Message("user", (*media, question)),),
            answers=answers,
            options=record.options,
            category=category,
            metric=custom.name if custom else metric,
            custom=custom,
        )

    def _guess(self, record: Record, answers: tuple[str, ...]) -> str:
        # Only ChartQA's name can tell that 5% off is right: elsewhere 19.99 is not 20.50.
        if answers and not record.options and (self.is_chartqa or "chartqa" in record.id.lower()):
            return "relaxed"
        return guess_metric(record.question, answers, record.options)
