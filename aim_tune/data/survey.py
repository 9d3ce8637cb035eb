"""One pass over all the rows, which keeps a few bytes of each: enough to draw a sample and to report faults."""

from array import array
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from aim_tune.data.choices import Convention
from aim_tune.data.columns import Columns, plain_name
from aim_tune.data.files.table import Table
from aim_tune.data.locate import is_embedded
from aim_tune.data.record import read_record
from aim_tune.data.scoring.kinds import LabelKinds, date_order
from analytic.errors import InputError

_UNUSABLE = -1
_KEPT_EXAMPLES = 1000


@dataclass
class Problems:
    """What is wrong with which rows. All are counted, and the first are kept."""

    count: int = 0
    first: list[tuple[int, str]] = field(default_factory=list)

    def add(self, row: int, problem: str) -> None:
        self.count += 1
        if len(self.first) < _KEPT_EXAMPLES:
            self.first.append((row, problem))


@dataclass
class Survey:
    strata: array = field(default_factory=lambda: array("i"))
    """For each row, the number of its category, or `_UNUSABLE` for a row that cannot be drawn."""
    categories: dict[str, tuple[int, str]] = field(default_factory=dict)
    """Each category's number and first spelling, keyed by its normalised name."""
    image_rows: dict[str, int] = field(default_factory=dict)
    """By id, the position of each row that embeds an image: VLMEvalKit's other rows refer to them."""
    convention: Convention = field(default_factory=Convention)
    tallies: defaultdict[str, LabelKinds] = field(default_factory=lambda: defaultdict(LabelKinds))
    """The kinds of the labels of each category."""
    problems: Problems = field(default_factory=Problems)
    without_media: Problems = field(default_factory=Problems)

    def category(self, name: str) -> tuple[int, str]:
        """Spellings that differ in case, spacing or a final full stop are one category."""
        return self.categories.setdefault(plain_name(name).rstrip("."), (len(self.categories), name))

    def metrics(self) -> dict[str, str]:
        """For each category, the metric that fits all of its labels."""
        order = date_order(sum((tally.orders for tally in self.tallies.values()), Counter()))
        return {category: tally.metric(order) for category, tally in self.tallies.items()}

    def drawing_order(self, seed: int) -> np.ndarray:
        """The positions of the usable rows, shuffled so that every prefix has each category in proportion.

        Each category's rows get evenly spaced keys from 0 to 1, in random order and from a random start. All the rows
        are then sorted by key.
        """
        rng = np.random.default_rng(seed)
        strata = np.asarray(self.strata)
        shuffled = rng.permutation(np.flatnonzero(strata != _UNUSABLE))
        grouped = shuffled[np.argsort(strata[shuffled], kind="stable")]
        stratum = strata[grouped]
        sizes = np.bincount(stratum)
        rank = np.arange(len(grouped)) - (np.cumsum(sizes) - sizes)[stratum]
        return grouped[np.argsort((rank + rng.random(len(sizes))[stratum]) / sizes[stratum], kind="stable")]


def survey_rows(table: Table, columns: Columns, prompt: str | None) -> Survey:
    survey = Survey()
    for position, (number, cells, problem) in enumerate(table.rows()):
        survey.strata.append(_UNUSABLE)
        if problem:
            survey.problems.add(number, f"it {problem}")
            continue
        layout = columns.layout(cells)
        if "id" in layout.roles and _embeds_images(layout.cell(cells, "image")):
            survey.image_rows[as_row_id(layout.cell(cells, "id"))] = position
        try:
            record = read_record(cells, layout, prompt, typed=table.typed)
        except InputError as error:
            survey.problems.add(number, str(error))
            continue
        if record is None:
            survey.without_media.add(number, "")
            continue
        survey.strata[-1], category = survey.category(record.category)
        if record.answers and not record.options:
            survey.tallies[category].add(record.answers, record.question)
        for label in record.labels:
            survey.convention.learn(label)
    return survey


def as_row_id(cell: object) -> str:
    """A cell as a key of `Survey.image_rows`. A spreadsheet may have saved the index 7 as 7.0."""
    return str(cell).strip().removesuffix(".0") if isinstance(cell, str | int | float) else ""


def _embeds_images(cell: object) -> bool:
    return isinstance(cell, str) and is_embedded(cell[:100].lstrip("[\"' "))
