"""The verdict as one sentence, and what to do next."""

import shlex
from pathlib import Path

from aim_tune.results.paired import items_to_prove, slice_with_holdout
from aim_tune.results.result import Point, Result
from aim_tune.results.verdict import fastest_unproved, looks_safe, timed_as_planned


def verdict_text(run: Result) -> str:
    chosen, limit = run.chosen, f"{run.budget.safe_points:g}"
    name, gain = setting_name(run, chosen), gain_text(run, chosen)
    if run.nothing_fits:
        return run.nothing_fits
    if run.verdict == "keep":
        return f"Keep the unreduced model: {_why_keep(run)}."
    if run.evidence == "published":
        scores = f"the paper measured {chosen.accuracy:.1f} on {run.data} against {run.baseline.accuracy:.1f}"
        if run.verdict == "use":
            return f'Use "{name}": it is {gain}, and {scores}.'
        return f'"{name}" is {gain}, but it loses more than {limit} points: {scores}.'
    change = run.change(chosen)
    if change is None:
        why = "its answers could not be compared" if chosen.holdout else "it was not run on the held-out items"
        return f'"{name}" is {gain}, but it is unproved: {why}.'
    if run.verdict == "use":
        most = f"at most {change.worst_drop:.1f} points" if change.worst_drop > 0 else "no points"
        return f'Use "{name}": it is {gain}, and is proved to lose {most} of {run.measure}.'
    if looks_safe(run, chosen):
        return f'"{name}" is {gain} and looks safe, but {_unproved(run, chosen)}.'
    return (
        f'"{name}" is {gain}, but it lost {-change.value:.1f} points of {run.measure} on the held-out items, '
        "so use it only if you can accept that."
    )


def _why_keep(run: Result) -> str:
    if run.chosen.config != run.baseline.config:
        return f"the best setting within the budget is no better, and is {gain_text(run, run.chosen)}"
    if point := fastest_unproved(run):
        return f'"{setting_name(run, point)}" is {gain_text(run, point)} and looks safe, but {_unproved(run, point)}'
    if run.budget.max_drop is None:
        return "it fits the budget as it is"
    if all(point.request_ms >= run.baseline.request_ms for point in run.trials):
        return f"no setting is predicted to be faster on {run.costing.deployment.device.name}"
    return f"no faster setting was shown to lose at most {run.budget.max_drop:g} points"


def unproved_text(run: Result) -> str | None:
    """The faster setting that only looks safe, unless the verdict itself names it."""
    point = fastest_unproved(run)
    if point is None or (run.chosen.config == run.baseline.config and not run.nothing_fits):
        return None
    return f'"{setting_name(run, point)}" is {gain_text(run, point)} and looks safe, but {_unproved(run, point)}.'


def _unproved(run: Result, point: Point) -> str:
    change, items = run.change(point), items_to_settle(run, point)
    assert change is not None
    text = f"is unproved: it measured {change.value:+.1f} points, and could lose more than {run.budget.safe_points:g}"
    return f"{text}; about {items:,} items would settle that" if items else text


def items_to_settle(run: Result, point: Point) -> int | None:
    """The size of a slice that would prove it safe, if it loses what was measured. None if more would not help."""
    change, limit = run.change(point), run.budget.safe_points
    if change is None or point.holdout is None or change.worst_drop <= limit:
        return None
    # A gain on a small slice is mostly luck, and would promise a proof from too few items.
    needed = items_to_prove(limit - max(0.0, change.value), change, point.holdout.items)
    if needed is None:
        return None
    return rounded_up(slice_with_holdout(max(needed, point.holdout.items + 1)))


def rounded_up(count: float) -> int:
    """To two digits."""
    unit = 10 ** max(0, len(str(int(count))) - 2)
    return int(-(-count // unit) * unit)


def setting_name(run: Result, point: Point) -> str:
    return run.costing.describe(point.config)


def gain_text(run: Result, point: Point) -> str:
    """By the stopwatch where it ran on the planned device, and otherwise by the prediction."""
    timed = run.timing(point)
    if timed and timed_as_planned(run, timed):
        return f"{speed_text(timed.speedup)} (measured)"
    return f"{speed_text(run.speedup(point))} on {run.costing.deployment.device.name} (predicted)"


def speed_text(speedup: float) -> str:
    if speedup < 0.995:
        return f"{1 / speedup - 1:.0%} slower"
    if speedup < 1.005:
        return "no faster"
    return f"{speedup:.2f}× faster" if speedup < 1.2 else f"{speedup:.1f}× faster"


def command_to_take(run: Result, point: Point, folder: Path) -> str:
    """A command that writes a new run folder with `point` as its choice, proved or not."""
    trial = [each.config for each in run.trials].index(point.config)
    return shlex.join(["aim-tune", "select", str(folder), "--trial", str(trial), "--out", f"{folder}-trial-{trial}"])
