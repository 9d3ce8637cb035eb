"""What the page says while one setting is chosen. There is a view for every setting that the run tried."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from aim_tune.report import wording
from aim_tune.report.budgets import RUN, Axis, Selection, Stop, selection_of
from aim_tune.report.verdict import gain_text, setting_name, verdict_text
from aim_tune.results.budget import Budget, budget_used
from aim_tune.results.choice import certified, on_deployment
from aim_tune.results.result import Point, Result
from aim_tune.results.verdict import gains_nothing


@dataclass(frozen=True, eq=False)
class View:
    number: int
    run: Result
    """With this setting as its `chosen`."""
    is_choice: bool
    """It is the run's own choice."""
    fits: bool
    """It is within the run's own limits on cost."""
    selection: Selection | None
    verdict: str
    """A `Verdict`, or `outranked` if no budget chooses it, or `reference` for the unreduced model."""
    headline: str

    @property
    def point(self) -> Point:
        return self.run.chosen

    @property
    def name(self) -> str:
        return setting_name(self.run, self.point)

    @property
    def is_unreduced(self) -> bool:
        return self.point.config == self.run.baseline.config

    @property
    def moved_budget(self) -> str | None:
        if self.selection is None:
            return None
        return limits_text(replace(self.run, budget=self.selection.budget))

    @property
    def commands(self) -> list[tuple[str, str]]:
        """Each with what it does, in the order in which to run them."""
        folder, commands = RUN, []
        if self.selection:
            folder = self.selection.out
            commands.append(("Write a new run folder with this setting as its choice", self.selection.command))
        elif not self.is_choice:
            return []
        if self.verdict not in ("use", "unproved"):
            return commands
        if self.point.config.lacks_function:  # only Python can be given the user's ranker
            return commands
        if self.point.holdout is None:
            measure = f"aim-tune eval --model MODEL --data DATA --config {folder}"
            commands.append(("Measure it on your MODEL and DATA before you serve it", measure))
        if self.run.evidence == "published":  # there is no model to export
            return commands
        when = "Write the files that serve it" if self.verdict == "use" else "To serve it all the same"
        return [*commands, (when, f"aim-tune export {folder}")]


def views_of(run: Result, stops: Mapping[Axis, Sequence[Stop]]) -> list[View]:
    """Cheapest first, along the run's axis."""
    limits = run.costing.limits(run.budget)
    fitting = [point for point in run.trials if budget_used(vars(point), limits) <= 1]
    proved = run.trials if run.budget.max_drop is None else certified(run, fitting, run.budget.max_drop)
    # `select` costs a run of an earlier release again, so its limits must hold for those costs.
    current = on_deployment(run)
    axes = sorted(stops, key=lambda axis: axis.key != run.axis)

    def selection(point: Point) -> Selection | None:
        costed = next(each for each in current.trials if each.config == point.config)
        along = (axis for axis in axes if any(stop.point.config == point.config for stop in stops[axis]))
        return next(filter(None, (selection_of(current, costed, axis) for axis in along)), None)

    def view(number: int, point: Point) -> View:
        fits = point in fitting
        if point.config == run.chosen.config:
            return View(number, run, True, fits, None, run.verdict, verdict_text(run))
        budget = run.budget if fits else Budget(max_drop=run.budget.max_drop)
        chosen = replace(point, basis="holdout") if run.change(point) else point
        shown = replace(run, chosen=chosen, budget=budget, nothing_fits=None)
        if point.config == run.baseline.config:
            headline = "This is the unreduced model, with which every setting is compared."
            return View(number, shown, False, fits, None, "reference", headline)
        found = selection(point)
        return View(number, shown, False, fits, found, *_verdict(shown, found is not None, point in proved))

    ordered = sorted(run.trials, key=lambda point: (getattr(point, run.axis), point.loss))
    return [view(number, point) for number, point in enumerate(ordered)]


def _verdict(run: Result, can_be_selected: bool, counts_as_proved: bool) -> tuple[str, str]:
    """For a setting that is not the run's own choice."""
    name, gain = setting_name(run, run.chosen), gain_text(run, run.chosen)
    if gains_nothing(run, run.chosen):
        return "keep", f'Keep the unreduced model: "{name}" is no better, and is {gain}.'
    if not can_be_selected:
        return "outranked", f'"{name}" is {gain}, but the run prefers another setting that costs no more.'
    if run.verdict == "use" and not counts_as_proved:
        return "unproved", f'"{name}" is {gain} and looks safe, but the run\'s tests did not prove it.'
    return run.verdict, verdict_text(run)


def limits_text(run: Result) -> str:
    """The budget without the device and server that it is for."""
    return wording.budget_text(run).partition(";")[0]


def is_notable(run: Result, point: Point) -> bool:
    """Whether it is on the front, was measured on the holdout, or is a simple alternative."""
    return bool(point.holdout or point.label or any(each.config == point.config for each in run.front))


def shown_score(run: Result, point: Point) -> float | None:
    """As measured on the holdout if it was, and otherwise as estimated or published."""
    score: float | None = getattr(point.holdout if run.change(point) else point.estimate, run.measure)
    return score


def score_interval(run: Result, point: Point) -> tuple[float, float] | None:
    """The 95% interval of the change, laid around the unreduced model's score."""
    change, whole = run.change(point), shown_score(run, run.baseline)
    if change is None or whole is None:
        return None
    return max(0.0, whole + change.low), min(100.0, whole + change.high)
