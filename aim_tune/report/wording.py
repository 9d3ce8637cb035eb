"""What a result says, in plain words. The terminal and the page both show these."""

import math
from dataclasses import replace

from aim_tune.evaluate.paired import is_near_chance, items_for
from aim_tune.search.budget import COSTS, strain
from aim_tune.search.result import CategoryScore, Comparison, Interval, Point, Result
from aim_tune.search.split import slice_items_for

USEFUL_POINTS = 2.0
"""The half-width of an interval that settles a choice, when the user has not given a --max-drop."""

_BASES = {"holdout": "measured on the holdout", "estimated": "estimated from the search", "published": "published"}


def interval_text(change: Interval) -> str:
    return f"{change.value:+.1f} [{change.low:+.1f}, {change.high:+.1f}]"


def setting_name(run: Result, point: Point) -> str:
    """The setting, without the frames and image size that it shares with the unreduced model."""
    config, unreduced = point.config, run.baseline.config
    own = {knob: None for knob in ("frames", "image_size") if getattr(config, knob) == getattr(unreduced, knob)}
    return str(replace(config, **own))  # type: ignore[arg-type]


def budget_text(run: Result) -> str:
    limits, budget = run.costing.limits(run.budget), run.budget
    if budget.memory_gb is None:
        del limits["memory_gb"]
    parts = [f"{limit:.4g} {COSTS[key][1]} of {COSTS[key][0]}" for key, limit in limits.items()]
    if budget.fraction is not None and math.isclose(limits["llm_tflops"], budget.fraction * run.baseline.llm_tflops):
        parts[list(limits).index("llm_tflops")] += f" ({budget.fraction:.0%} of unreduced)"
    if budget.max_drop is not None:
        parts.append(f"a loss of at most {budget.max_drop:g} points")
    deployment = run.costing.deployment
    return f"{', '.join(parts)}; {deployment.device.name}, {deployment.target}, batch {deployment.batch_size}"


def recommendation(run: Result) -> str:
    chosen = run.chosen
    if chosen.config == run.baseline.config:
        why = "No cheaper setting is shown to be safe." if run.budget.max_drop is not None else "It fits as it is."
        return f"Keep the unreduced model. {why}"
    if not chosen.config.reduces:
        return f"Skip AIM and change the input: {chosen.config}."
    return f"{chosen.config}" + (f" ({chosen.label}, which no searched setting beat)" if chosen.label else "")


def quality_text(run: Result) -> str:
    chosen, name = run.chosen, run.data if run.evidence == "published" else run.measure
    text = f"{name} {getattr(chosen, run.measure):.1f}"
    if run.measure == "accuracy":
        text += f" against {run.baseline.accuracy:.1f} unreduced"
    if chosen.holdout is None or (change := run.change(chosen)) is None:
        return f"{text} ({_BASES[chosen.basis]})"
    return f"{text}: {interval_text(change)} points (95% interval, measured on {chosen.holdout.items} held-out items)"


def details(run: Result, point: Point) -> str:
    """All about one of the run's trials, a line for each fact."""
    lines = [setting_name(run, point) + (f" ({point.label})" if point.label else "")]
    seen = f", {point.search.items} items" if point.search else ""
    lines.append(f"{run.measure} {getattr(point, run.measure):.1f} ({_BASES[point.basis]}{seen})")
    if point.holdout and (change := run.change(point)):
        lines.append(f"{getattr(point.holdout, run.measure):.1f} {_BASES['holdout']}: {interval_text(change)}")
    lines += [f"{name} {getattr(point, key):.4g} {unit} (predicted)" for key, (name, unit) in COSTS.items()]
    return "\n".join(lines)


def savings(run: Result) -> list[tuple[str, str, str, str]]:
    """Predicted: each cost's name, unreduced, chosen and the gain."""
    names = {
        "llm_tflops": "LLM prefill, TFLOPs",
        "prefill_ms": "LLM prefill, ms",
        "vision_ms": "Vision encoder, ms",
        "ttft_ms": "First token, ms",
        "request_ms": f"Request of {run.costing.deployment.answer_tokens} tokens, ms",
        "memory_gb": "Memory, GB",
    }
    pairs = {name: (getattr(run.baseline, key), getattr(run.chosen, key)) for key, name in names.items()}
    return [(name, f"{old:.4g}", f"{new:.4g}", f"{old / new:.2f}×") for name, (old, new) in pairs.items() if new]


def front_rows(run: Result, step: int = 1) -> list[tuple[str, ...]]:
    """A header, the front, and then any alternative that is not on it.

    Of the front's unconfirmed points, every `step`-th is shown.
    """
    front = [p for n, p in enumerate(run.front) if n % step == 0 or p.holdout or p.config == run.chosen.config]
    on_front = {point.config for point in front}
    others = [p for p in run.trials if (p.label or p.config == run.chosen.config) and p.config not in on_front]
    limits, axis = run.costing.limits(run.budget), run.budget.axis

    def row(point: Point) -> tuple[str, ...]:
        mark = ">" if point.config == run.chosen.config else "" if strain(vars(point), limits) <= 1 else "x"
        name = setting_name(run, point) + (f" ({point.label})" if point.label else "")
        cells = (mark, name, f"{getattr(point, axis):.4g}", f"{getattr(point, run.measure):.1f}")
        if run.evidence == "published":
            return cells
        change = run.change(point)
        measured = f"{getattr(point.holdout, run.measure):.1f}" if change else ""
        return (*cells, measured, interval_text(change) if change and point.config != run.baseline.config else "")

    header: tuple[str, ...] = ("", "Setting", f"{COSTS[axis][1]} predicted")
    header += (
        ("Score published",)
        if run.evidence == "published"
        else ("Score estimated", "Holdout measured", "Change, 95% interval")
    )
    return [header, *map(row, [*front, *others])]


def category_rows(whole: Comparison) -> list[tuple[str, ...]]:
    """A header, all the items, and each category."""
    rows: list[tuple[str, ...]] = [("Measured", "Items", "Unreduced", "Setting", "Agreement")]
    overall = CategoryScore("all", whole.items, whole.accuracy, whole.baseline_accuracy, whole.agreement)
    for each in (overall, *whole.categories):
        scores = (each.baseline_accuracy, each.accuracy, each.agreement)
        rows.append((each.category, str(each.items), *("" if score is None else f"{score:.1f}" for score in scores)))
    return rows


def notes(run: Result) -> list[str]:
    """The run's own notes, and what the user should know about this choice."""
    found, chosen = list(run.notes), run.chosen
    if chosen.ttft_ms > run.baseline.ttft_ms and chosen.llm_tflops < 0.95 * run.baseline.llm_tflops:
        found.append(
            "On this device the choice saves FLOPs but no time: reducing is predicted to cost more than it saves. "
            "Try a larger --batch-size, or a budget in milliseconds."
        )
    if run.evidence == "published":
        return found
    if len(run.costing.views) == 1:
        found.append(
            "Fewer frames or a smaller image would not lower this model's token count, so neither is compared."
        )
    if chosen.holdout is None:
        return [
            *found,
            "This choice was not confirmed on the holdout. Measure it with `aim-tune eval` before you serve it.",
        ]
    found += scoring_notes(chosen.holdout, run.measure)
    if run.budget.max_drop is None:
        doubtful, wanted = [chosen], USEFUL_POINTS
    else:  # cheaper settings that look good enough, but whose intervals are too wide to say so
        wanted = run.budget.max_drop
        cheaper = [p for p in run.front if getattr(p, run.budget.axis) < getattr(chosen, run.budget.axis)]
        doubtful = [point for point in cheaper if (change := run.change(point)) and change.high > -wanted]
    for point in doubtful[-1:]:
        if (change := run.change(point)) and point.holdout and wanted and change.low < -wanted < change.high:
            needed = slice_items_for(items_for(wanted, change, point.holdout.items))
            found.append(
                f"The slice is too small to tell whether {'the choice' if point is chosen else point.config} loses "
                f"more than {wanted:g} points. An interval of ±{wanted:g} would take about {_roughly(needed)} items."
            )
    return found


def scoring_notes(comparison: Comparison, measure: str) -> list[str]:
    found = []
    if comparison.baseline_accuracy is None:
        found.append("The items have no labels, so the measure is agreement with the unreduced model.")
    elif measure == "agreement" or is_near_chance(comparison.baseline_accuracy, comparison.chance):
        margin = max(1.0, comparison.baseline_accuracy - (comparison.chance or 0))
        rate = min(0.5, max(0.01, comparison.baseline_accuracy / 100))
        needed = 1.96**2 * rate * (1 - rate) / (margin / 400) ** 2
        found.append(
            f"The unreduced model is near chance here ({comparison.baseline_accuracy:.1f}, against "
            f"{comparison.chance:.1f} for guessing), so go by agreement. Seeing a loss of a quarter of that lead "
            f"would take about {_roughly(needed)} items."
        )
    if comparison.unparsed or comparison.baseline_unparsed:
        found.append(
            f"No answer could be read from {comparison.unparsed} of {comparison.items} outputs "
            f"({comparison.baseline_unparsed} unreduced). They count as wrong."
        )
    return found


def _roughly(count: float) -> str:
    return f"{float(f'{count:.2g}'):,.0f}"
