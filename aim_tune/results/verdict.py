"""Whether to deploy a run's choice."""

from typing import TYPE_CHECKING, Literal

from aim_tune.results.budget import LEAST_SPEEDUP, budget_used
from analytic.devices import built_in_name

if TYPE_CHECKING:
    from aim_tune.results.result import Point, Result, Timed

Verdict = Literal["use", "unproved", "keep"]


def verdict_of(run: "Result") -> Verdict:
    if run.chosen.config == run.baseline.config or gains_nothing(run, run.chosen):
        return "keep"
    return "use" if run.worst_drop(run.chosen) <= run.budget.safe_points else "unproved"


def gains_nothing(run: "Result", point: "Point") -> bool:
    """Whether it is no faster and no better. Saving FLOPs is not a gain, but meeting a limit in ms or GB is."""
    limits = run.costing.limits(run.budget)
    needs = {key: limit for key, limit in limits.items() if key not in ("llm_tflops", "request_ms")}
    if budget_used(vars(run.baseline), needs) > 1 or run.worst_drop(point) < 0:
        return False
    timed = run.timing(point)
    if timed and timed_as_planned(run, timed) and timed.speedup <= 1:
        return True
    return run.speedup(point) < LEAST_SPEEDUP


def timed_as_planned(run: "Result", timed: "Timed") -> bool:
    """Whether the stopwatch and the prediction are for the same device, server, batch and answer."""
    deployment = run.costing.deployment
    card = built_in_name(timed.device.partition(",")[0])
    is_same_device = card == deployment.device.name or deployment.device.basis.endswith(timed.device)
    is_same_request = deployment.batch_size == 1 and deployment.answer_tokens == timed.answer_tokens
    return is_same_device and is_same_request and deployment.target == "transformers"


def looks_safe(run: "Result", point: "Point") -> bool:
    """Whether its measured loss is within the limit, which is less than a proof."""
    change = run.change(point)
    return change is not None and -change.value <= run.budget.safe_points


def fastest_unproved(run: "Result") -> "Point | None":
    """Under `max_drop`, the fastest setting that looks safe and would beat the choice, were it proved."""
    if run.budget.max_drop is None:
        return None
    to_beat = float("inf") if run.nothing_fits else run.chosen.request_ms / LEAST_SPEEDUP
    faster = [point for point in run.fitting if point.request_ms <= to_beat and looks_safe(run, point)]
    return min(faster, key=lambda point: point.request_ms, default=None)
