"""The front and the choice, by one rule for a search, the paper's figures and a stored run."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import takewhile
from operator import attrgetter
from typing import Any, Protocol, TypeVar

from aim_tune.config import AimConfig
from aim_tune.results.budget import LEAST_SPEEDUP, Budget, NothingFits, budget_used, nothing_fits
from aim_tune.results.costing import Costing
from aim_tune.results.result import Point, Result
from analytic.cost import STATISTICS
from analytic.devices import find_device
from analytic.errors import InputError, one_of


class Raced(Protocol):
    """A setting in a search, or a point of its result."""

    @property
    def loss(self) -> float: ...
    @property
    def finalist(self) -> bool: ...


OnFront = TypeVar("OnFront", bound=Raced)


def front_of(points: Iterable[OnFront], axis: str) -> list[OnFront]:
    """The finalists that lose less than every cheaper one, cheapest first. `axis` names the cost."""
    front: list[OnFront] = []
    for point in sorted(points, key=attrgetter(axis, "loss")):
        if point.finalist and (not front or point.loss < front[-1].loss):
            front.append(point)
    return front


def best_fitting(points: Sequence[Point], costing: Costing, budget: Budget) -> list[Point]:
    """The points that fit, best first."""
    if fitting := costing.fitting(points, budget):
        return sorted(fitting, key=lambda point: (not point.finalist, point.loss, getattr(point, budget.axis)))
    limits = costing.limits(budget)
    cheapest = min(points, key=lambda point: (budget_used(vars(point), limits), point.llm_tflops))
    raise nothing_fits(costing.describe(cheapest.config), vars(cheapest), limits, "setting with a known score")


def decide(run: Result) -> Result:
    """Fill in the front and the choice from the run's trials and budget."""
    budget, fitting = run.budget, best_fitting(run.trials, run.costing, run.budget)
    chosen = fitting[0]
    if budget.max_drop is not None:
        if not (safe := certified(run, fitting, budget.max_drop)):
            safest = (in_test_order(run, fitting) or fitting)[0]
            drop = run.worst_drop(safest)
            found = f"could lose {drop:.1f} points" if drop < float("inf") else "was not confirmed on the holdout"
            raise NothingFits(
                f"Nothing fits both the budget and `max_drop` {budget.max_drop:g}: the best setting within the budget "
                f"({run.costing.describe(safest.config)}) {found}. Raise either, or give more items."
            )
        chosen = min(safe, key=lambda point: (point.request_ms, point.loss))
        unreduced = next((point for point in safe if point.config == run.costing.unreduced), None)
        if unreduced and unreduced.request_ms < LEAST_SPEEDUP * chosen.request_ms:
            chosen = unreduced
    elif own := run.change(chosen):
        # The holdout overrules the search only beyond doubt, since choosing by it would flatter the reported score.
        chosen = next((p for p in fitting if p.label and (rival := run.change(p)) and rival.low > own.high), chosen)
    return replace(_without_choice(run, None), chosen=as_measured(run, chosen))


def decide_or_explain(run: Result) -> Result:
    """As `decide`. If nothing fits, the run keeps its front, and `nothing_fits` says why."""
    try:
        return decide(run)
    except NothingFits as error:
        return _without_choice(run, str(error))


def _without_choice(run: Result, why: str | None) -> Result:
    """The run with its front and baseline, which hold whether or not anything fits."""
    baseline = as_measured(run, next(point for point in run.trials if point.config == run.costing.unreduced))
    axis = run.budget.axis
    front = tuple(front_of(run.trials, axis))
    return replace(run, chosen=baseline, baseline=baseline, front=front, axis=axis, nothing_fits=why)


def select(
    run: Result,
    budget: Budget | None = None,
    device: str | None = None,
    *,
    keep_limits: bool = True,
    trial: int | None = None,
    **deployment: Any,
) -> Result:
    """Choose again for another budget or device, among the settings that the run measured.

    The run's limits stay where `budget` gives none, unless `keep_limits` is false. `trial` takes the setting at that
    place in `run.trials`, with no limits. `deployment` may change `target`, `batch_size`, `weight_bits`,
    `answer_tokens`, `price_per_hour` and `statistic`.
    """
    chosen = select_or_explain(run, budget or Budget(), keep_limits, trial, device=device, **deployment)
    if chosen.nothing_fits:
        raise NothingFits(chosen.nothing_fits)
    return chosen


def select_or_explain(run: Result, budget: Budget, keep_limits: bool, trial: int | None, **deployment: Any) -> Result:
    """As `select`. If nothing fits, `nothing_fits` says why."""
    moved = on_deployment(run, **deployment)
    if trial is not None:
        if not budget.is_empty:
            raise InputError("`trial` takes that setting whatever it costs or loses. Give it or a limit, not both.")
        if not 0 <= trial < len(run.trials):
            raise InputError(f"`trial` must be from 0 to {len(run.trials) - 1}, as in the run's trials.csv.")
        return _taking(moved, run.trials[trial].config)
    if run.budget.is_empty and budget.is_empty:  # the run's choice was taken by its number
        return _taking(moved, run.chosen.config)
    budget = (run.budget if keep_limits else Budget()).updated(budget)
    if budget.is_empty:
        raise InputError("With the run's own limits dropped, there is none left. Give a budget, or a `max_drop`.")
    return decide_or_explain(replace(moved, budget=budget))


def _taking(run: Result, config: AimConfig) -> Result:
    config.check_target(run.costing.deployment.target, run.costing.shape.model_type)
    run = _without_choice(replace(run, budget=Budget()), None)
    try:
        (point,) = best_fitting([each for each in run.trials if each.config == config], run.costing, run.budget)
    except NothingFits as error:  # the device's memory
        return replace(run, nothing_fits=str(error))
    return replace(run, chosen=as_measured(run, point))


def on_deployment(run: Result, device: str | None = None, **deployment: Any) -> Result:
    """The run with its trials costed for another deployment. The front and the choice are still the old ones."""
    if device is not None:
        deployment["device"] = find_device(device)
        if deployment["device"].name != run.costing.deployment.device.name:  # the run's price is another device's
            deployment.setdefault("price_per_hour", None)
    statistic = one_of("statistic", deployment.pop("statistic", run.costing.statistic), STATISTICS)
    costing = replace(run.costing.with_deployment(**deployment), statistic=statistic)
    target, model_type = costing.deployment.target, costing.shape.model_type
    trials = [point for point in run.trials if point.config.runs_on(target, model_type)]
    if costing != run.costing or run.baseline.requests_per_second is None:
        predictions = costing.predictions([point.config for point in trials])
        trials = [replace(point, **predictions[point.config]) for point in trials]
    return replace(run, costing=costing, trials=tuple(trials))


def as_measured(run: Result, point: Point) -> Point:
    """The point with its scores from the holdout, if it has any."""
    return replace(point, basis="holdout") if run.change(point) else point


def certified(run: Result, eligible: Sequence[Point], max_drop: float) -> list[Point]:
    """Those of `eligible` that are shown to lose no more than `max_drop` points. Eligibility must not read scores.

    A setting that loses more is certified in at most 5% of runs. Testing many and taking the cheapest that passes would
    break that. So the order is fixed from the search's own items, safest first, and the first failure ends the tests
    (as in Angelopoulos et al., Learn then Test). A wrong certificate needs the first unsafe setting to pass its test.
    """
    if run.evidence == "published":  # the paper gives no intervals
        return [point for point in eligible if run.worst_drop(point) <= max_drop]
    return list(takewhile(lambda point: run.worst_drop(point) <= max_drop, in_test_order(run, eligible)))


def in_test_order(run: Result, eligible: Sequence[Point]) -> list[Point]:
    """The unreduced model, which cannot fail, and then the settings that the run set out to confirm."""
    planned = [point for point in eligible if point.is_contender or point.holdout]
    return sorted(planned, key=lambda point: (point.config != run.costing.unreduced, point.loss))
