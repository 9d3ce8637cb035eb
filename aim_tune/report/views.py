"""What the page says while one setting is chosen. There is a view for every setting that the run tried."""

import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from aim_tune.report import wording
from aim_tune.report.verdict import command_to_take, gain_text, setting_name, verdict_text
from aim_tune.results.budget import Budget
from aim_tune.results.choice import as_measured, certified
from aim_tune.results.result import Point, Result
from aim_tune.results.verdict import gains_nothing

RUN = "RUN"
"""Stands for the run's folder, since the page names none."""


@dataclass(frozen=True, eq=False)
class View:
    number: int
    run: Result
    """With this setting as its `chosen`."""
    is_choice: bool
    """It is the run's own choice."""
    fits: bool
    """It is within the run's own limits on cost."""
    verdict: str
    """A `Verdict`, `too large` for the device's memory, or `reference` for the unreduced model."""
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
    def is_on_front(self) -> bool:
        return any(each.config == self.point.config for each in self.run.front)

    @property
    def is_notable(self) -> bool:
        """The page lists these first, and folds the other settings away."""
        point = self.point
        return bool(self.is_choice or self.is_unreduced or self.is_on_front or point.holdout or point.label)

    @property
    def commands(self) -> list[tuple[str, str]]:
        """Each with what it does, in the order in which to run them."""
        if self.is_unreduced or self.verdict == "too large":
            return []
        folder, commands = RUN, []
        if not self.is_choice:
            take = command_to_take(self.run, self.point, Path(RUN))
            commands.append(("Write a new run folder with this setting as its choice", take))
            folder = shlex.split(take)[-1]
        if self.verdict == "keep" or self.point.config.lacks_function:  # only Python can be given a user's ranker
            return commands
        if self.point.holdout is None:
            measure = f"aim-tune eval --model MODEL --data DATA --config {folder}"
            commands.append(("Measure it on your MODEL and DATA before you serve it", measure))
        when = "Write the files that serve it" if self.verdict == "use" else "To serve it all the same"
        return [*commands, (when, f"aim-tune export {folder}")]


def views_of(run: Result) -> list[View]:
    """Cheapest first, along the run's axis."""
    fitting = run.fitting
    proved = run.trials if run.budget.max_drop is None else certified(run, fitting, run.budget.max_drop)

    def view(number: int, point: Point) -> View:
        fits = point in fitting
        if point.config == run.chosen.config:
            return View(number, run, True, fits, run.verdict, verdict_text(run))
        budget = run.budget if fits else Budget(max_drop=run.budget.max_drop)
        shown = replace(run, chosen=as_measured(run, point), budget=budget, nothing_fits=None)
        return View(number, shown, False, fits, *_verdict(shown, point in proved))

    ordered = sorted(run.trials, key=lambda point: (getattr(point, run.axis), point.loss))
    return [view(number, point) for number, point in enumerate(ordered)]


def _verdict(run: Result, counts_as_proved: bool) -> tuple[str, str]:
    """For a setting that is not the run's own choice."""
    point, device = run.chosen, run.costing.deployment.device
    name, gain = setting_name(run, point), gain_text(run, point)
    if point.config == run.baseline.config:
        return "reference", "This is the unreduced model, with which every setting is compared."
    if point.memory_gb > device.memory_gb:
        needs = f"{wording.number(point.memory_gb)} GB (predicted)"
        return "too large", f'"{name}" needs {needs}, and {device.name} has {wording.number(device.memory_gb)} GB.'
    if gains_nothing(run, point):
        return "keep", f'Keep the unreduced model: "{name}" is no better, and is {gain}.'
    if run.verdict == "use" and not counts_as_proved:
        return "unproved", f'"{name}" is {gain} and looks safe, but the run\'s tests did not prove it.'
    return run.verdict, verdict_text(run)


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
