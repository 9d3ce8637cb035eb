"""What a run found. These classes are the format of `result.json`, so a new field needs a default."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import TypeAdapter, ValidationError, computed_field

from aim_tune.config import AimConfig
from aim_tune.results.budget import Budget
from aim_tune.results.costing import Costing
from aim_tune.results.verdict import Verdict, verdict_of
from analytic.cost import Cost
from analytic.errors import InputError

if TYPE_CHECKING:
    from pandas import DataFrame

FORMAT_VERSION = 1
_TABLE_COSTS = ("llm_tflops", "roofline_ms", "prefill_ms", "vision_tflops", "ttft_ms", "kv_cache_gb", "memory_gb")
_TABLE_SERVING = ("request_ms", "requests_per_second", "largest_batch", "cost_per_1k_requests")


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
    category: str = ""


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

    def as_category(self, name: str) -> CategoryScore:
        """The scores of all the items together."""
        return CategoryScore(name, self.items, self.accuracy, self.baseline_accuracy, self.agreement)


@dataclass(frozen=True)
class SearchScore:
    """Teacher-forced, on the search's own items."""

    items: int
    accuracy: float | None
    agreement: float


@dataclass(frozen=True)
class Scores:
    accuracy: float | None = None
    agreement: float | None = None


@dataclass(frozen=True)
class Timed:
    """A setting and the unreduced model by stopwatch: medians of single requests, from preprocessed pixels."""

    config: AimConfig
    device: str
    """The machine that ran the search, which need not be the device that was planned for."""
    baseline_request_ms: float
    request_ms: float
    baseline_ttft_ms: float
    ttft_ms: float
    requests: int
    answer_tokens: int

    @property
    def speedup(self) -> float:
        return self.baseline_request_ms / self.request_ms


@dataclass(frozen=True, kw_only=True)
class Point(Cost):
    """A setting with its predicted costs and its quality."""

    config: AimConfig
    estimate: Scores
    """Estimated from the search's loss, or published. What was measured is in `holdout`."""
    basis: Literal["holdout", "estimated", "published"]
    """Which of the two `accuracy` and `agreement` report."""
    loss: float
    """What the choice minimises: the search's signal, or the published drop."""
    finalist: bool = True
    """Whether it was still unbeaten when the search ended."""
    label: str | None = None
    """Names a simpler alternative that every run is compared with."""
    search: SearchScore | None = None
    holdout: Comparison | None = None
    is_contender: bool = False
    """It was picked for the holdout, on the search's items alone. It has no `holdout` if the tests ended before it."""

    # The fields of `Throughput`. Runs of release 0.1 have none until `select` costs them again.
    requests_per_second: float | None = None
    largest_batch: int | None = None
    largest_batch_requests_per_second: float | None = None
    cost_per_1k_requests: float | None = None
    largest_batch_cost_per_1k_requests: float | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def accuracy(self) -> float | None:
        return (self.holdout if self.holdout and self.basis == "holdout" else self.estimate).accuracy

    @computed_field  # type: ignore[prop-decorator]
    @property
    def agreement(self) -> float | None:
        return (self.holdout if self.holdout and self.basis == "holdout" else self.estimate).agreement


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
    axis: str = "llm_tflops"
    """The cost along which `front` runs."""
    timings: tuple[Timed, ...] = ()
    """Every setting that was timed."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verdict(self) -> Verdict:
        return verdict_of(self)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def timed(self) -> Timed | None:
        return self.timing(self.chosen)

    @property
    def fitting(self) -> list[Point]:
        """The trials that are within the budget's limits on cost."""
        return self.costing.fitting(self.trials, self.budget)

    def timing(self, point: Point) -> Timed | None:
        return next((each for each in self.timings if each.config == point.config), None)

    def speedup(self, point: Point) -> float:
        """Of the whole request, predicted for the run's device."""
        return self.baseline.request_ms / point.request_ms

    def worst_drop(self, point: Point) -> float:
        """The most points that it is shown to lose. The paper gives no intervals, so its scores count as they are."""
        if self.evidence == "published":
            return point.loss
        change = self.change(point)
        return float("inf") if change is None else change.worst_drop

    def change(self, point: Point) -> Interval | None:
        """The measured change in what the run is judged by, if the point was confirmed."""
        return getattr(point.holdout, f"{self.measure}_change", None)

    def trials_table(self) -> "DataFrame":
        """A row for each setting that ran, as in `trials.csv`. Costs are predicted, and `holdout_` columns measured."""
        from pandas import DataFrame

        on_front = {point.config for point in self.front}
        rows = [
            {
                **point.config.to_dict(),
                "alternative": point.label,
                "chosen": point.config == self.chosen.config and not self.nothing_fits,
                "on_front": point.config in on_front,
                **{key: getattr(point, key) for key in (*_TABLE_COSTS, "accuracy", "agreement", "basis", "loss")},
                **{f"search_{key}": getattr(point.search, key, None) for key in ("items", "accuracy", "agreement")},
                **{f"holdout_{key}": getattr(point.holdout, key, None) for key in ("items", "accuracy", "agreement")},
                **{f"holdout_change_{key}": getattr(self.change(point), key, None) for key in ("low", "high", "bound")},
                **{key: getattr(point, key) for key in _TABLE_SERVING},
                "trial": number,
            }
            for number, point in enumerate(self.trials)
        ]
        # Plain columns would turn whole numbers with gaps, such as layers, into floats.
        whole = {key: "Int64" for row in rows for key, value in row.items() if type(value) is int}
        return DataFrame(rows).astype(whole)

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
            with suppress(LookupError, TypeError):  # pydantic says better what is wrong
                _add_estimates(stored)
                stored.setdefault("axis", _first_axis(stored["budget"]))
            return TypeAdapter(cls).validate_python(stored)
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"Cannot read {path}: {'.'.join(map(str, first['loc']))}: {first['msg']}.") from error
        except ValueError as error:
            raise InputError(f"Cannot read {path}: {error}") from error


def _add_estimates(stored: dict[str, Any]) -> None:
    """Release 0.1 kept a setting's estimate only as the `accuracy` and `agreement` of its trial."""
    configs = [trial["config"] for trial in stored["trials"]]
    for point in (stored["chosen"], stored["baseline"], *stored["front"], *stored["trials"]):
        if "estimate" not in point:
            trial = stored["trials"][configs.index(point["config"])]
            point["estimate"] = {measure: trial[measure] for measure in ("accuracy", "agreement")}


def _first_axis(budget: dict[str, Any]) -> str:
    """Release 0.1 drew its front along FLOPs where no cost was limited."""
    axis = Budget(**budget).axis
    return "llm_tflops" if axis == "request_ms" else axis


def baseline_name(unreduced: AimConfig) -> str:
    """What a change is a change from."""
    if unreduced == AimConfig():
        return "the stock model"
    return f"the model at {str(unreduced).removeprefix('unreduced, ')}, which is not its stock preprocessing"


def folder_of(run: str | Path) -> Path:
    """The folder of a run that is named by its folder or by its `result.json`."""
    return Path(run) if Path(run).is_dir() else Path(run).parent
