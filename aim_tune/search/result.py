"""What a run found. These classes are the format of `result.json`, so a new field needs a default."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import TypeAdapter, ValidationError

from aim_tune.config import AimConfig
from aim_tune.search.budget import Budget
from aim_tune.search.costing import Costing
from analytic.cost import Cost
from analytic.errors import InputError

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Interval:
    """A paired change from the unreduced model, in points, with its 95% interval."""

    value: float
    low: float
    high: float
    bound: float | None = None
    """The one-sided 95% bound from below, which `max_drop` tests. Runs of release 0.1 have none."""

    @property
    def worst_drop(self) -> float:
        return -(self.low if self.bound is None else self.bound)


@dataclass(frozen=True)
class CategoryScore:
    category: str
    items: int
    accuracy: float | None
    baseline_accuracy: float | None
    agreement: float | None


@dataclass(frozen=True)
class ChangedAnswer:
    id: str
    media: tuple[str, ...]
    question: str
    answers: tuple[str, ...]
    unreduced: str
    reduced: str
    score_change: float | None


@dataclass(frozen=True)
class Comparison:
    """One setting against the unreduced model, by the real `generate()`. Scores are from 0 to 100."""

    items: int
    accuracy: float | None
    baseline_accuracy: float | None
    chance: float | None
    agreement: float | None
    accuracy_change: Interval | None
    agreement_change: Interval | None
    unparsed: int
    baseline_unparsed: int
    categories: tuple[CategoryScore, ...]
    changed: tuple[ChangedAnswer, ...]
    cut: int = 0
    """Answers that were stopped before their end token."""
    baseline_cut: int = 0
    not_compared: int = 0
    """Items that agreement leaves out, because both of their answers were cut or unreadable."""
    compared_with: str = ""


@dataclass(frozen=True)
class SearchScore:
    """Teacher-forced, on the search's own items."""

    items: int
    accuracy: float | None
    agreement: float


@dataclass(frozen=True, kw_only=True)
class Point(Cost):
    """A setting with its predicted costs and its quality."""

    config: AimConfig
    accuracy: float | None
    agreement: float | None
    basis: Literal["holdout", "estimated", "published"]
    """Where `accuracy` and `agreement` come from. An estimate is the unreduced model's score less the search's loss."""
    loss: float
    """What the choice minimises: the search's signal, or the published drop."""
    finalist: bool = True
    """Whether it stayed in the race to the end."""
    label: str | None = None
    """Names a simpler alternative that every run is compared with."""
    search: SearchScore | None = None
    holdout: Comparison | None = None
    is_contender: bool = False
    """It was picked for the holdout, on the search's items alone. It has no `holdout` if the tests ended before it."""


@dataclass(frozen=True)
class Result:
    evidence: Literal["measured", "published"]
    model: str
    data: str
    measure: Literal["accuracy", "agreement"]
    """What the run is judged by. Agreement stands in when labels are missing or say nothing."""
    budget: Budget
    chosen: Point
    baseline: Point
    front: tuple[Point, ...]
    """Cheapest first."""
    trials: tuple[Point, ...]
    """Every setting that was run."""
    costing: Costing
    notes: tuple[str, ...] = ()
    provenance: dict[str, Any] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    format_version: int = FORMAT_VERSION
    nothing_fits: str | None = None
    """Why the run has no choice, if it has none. `chosen` then only repeats the baseline."""

    def change(self, point: Point) -> Interval | None:
        """The measured change in what the run is judged by, if the point was confirmed."""
        return getattr(point.holdout, f"{self.measure}_change", None)

    def to_json(self) -> str:
        return TypeAdapter(Result).dump_json(self, indent=1).decode() + "\n"

    @classmethod
    def load(cls, run: str | Path) -> Self:
        """Read a run folder, or its `result.json`."""
        path = Path(run) / "result.json" if Path(run).is_dir() else Path(run)
        if not path.is_file():
            raise InputError(f"There is no finished run at {run}. Give the folder that `aim-tune` wrote.")
        try:
            stored = json.loads(path.read_bytes())
            if isinstance(stored, dict) and stored.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
                raise InputError(f"it has format {stored['format_version']!r}. Upgrade aim-tune.")
            return TypeAdapter(cls).validate_python(stored)
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"Cannot read {path}: {'.'.join(map(str, first['loc']))}: {first['msg']}.") from error
        except ValueError as error:
            raise InputError(f"Cannot read {path}: {error}") from error


def baseline_name(unreduced: AimConfig) -> str:
    """What a change is a change from."""
    if unreduced == AimConfig():
        return "the stock model"
    return f"the model at {str(unreduced).removeprefix('unreduced, ')}, which is not its stock preprocessing"


def folder_of(run: str | Path) -> Path:
    """The folder of a run that is named by its folder or by its `result.json`."""
    return Path(run) if Path(run).is_dir() else Path(run).parent
