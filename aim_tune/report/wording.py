"""What a result says, in plain words. The terminal and the page both show these."""

import math
import re
from pathlib import PureWindowsPath

from aim_tune.config import AimConfig
from aim_tune.results.budget import COSTS, budget_used
from aim_tune.results.choice import in_test_order, worst_drop
from aim_tune.results.paired import MOST_SEARCH_ITEMS, is_near_chance, items_to_prove
from aim_tune.results.result import CategoryScore, Comparison, Interval, Point, Result, baseline_name

USEFUL_POINTS = 2.0
"""The loss that a slice should be able to rule out, when the user has not given a `max_drop`."""

_FOLDERS = re.compile(r"(?<![^\s('\"])(?:[A-Z]:|~)?[/\\](?=\S)(?:[^/\\\n;]*[/\\])+")
_BASES = {"holdout": "measured on the holdout", "estimated": "estimated from the search", "published": "published"}


def without_folders(text: str) -> str:
    """Absolute paths cut down to their last name, for what is shared: folders tell of people and projects."""
    if PureWindowsPath(text).root or text.startswith(("~/", "file:")):
        return PureWindowsPath(text).name
    return _FOLDERS.sub("", text)


def interval_text(change: Interval) -> str:
    return f"{change.value:+.1f} [{change.low:+.1f}, {change.high:+.1f}]"


def setting_name(run: Result, point: Point) -> str:
    """The setting, without the frames and image size that it shares with the unreduced model."""
    shared = set(point.config.preprocessing.key()) & set(run.baseline.config.key())
    return str(AimConfig(**dict(pair for pair in point.config.key() if pair not in shared)))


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
    if run.nothing_fits:
        return run.nothing_fits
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
        text += f" ({_BASES[chosen.basis]})"
    else:
        text += f": {interval_text(change)} points (95% interval, measured on {chosen.holdout.items} held-out items)"
        if run.budget.max_drop is not None and change.worst_drop > 0:
            text += f", and shown to lose at most {change.worst_drop:.1f}"
    if run.evidence == "published":
        return text
    return f"{text}. Unreduced is {baseline_name(run.baseline.config)}"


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
        mark = ">" if point.config == run.chosen.config else "" if budget_used(vars(point), limits) <= 1 else "x"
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
    if run.evidence == "measured" and "scoring_rules" not in run.provenance:
        found.append(
            "Release 0.1 measured this run. It added an instruction to questions and read only the start of each "
            "answer, so these scores may be off. Search again to measure whole answers."
        )
    if chosen.ttft_ms > run.baseline.ttft_ms and chosen.llm_tflops < 0.95 * run.baseline.llm_tflops:
        found.append(
            "On this device the choice saves FLOPs but no time: reducing is predicted to cost more than it saves. "
            "Try a larger --batch-size, or a budget in milliseconds."
        )
    if run.evidence == "published":
        return found
    if len(run.costing.preprocessings) == 1:
        found.append(
            "Fewer frames or a smaller image would not lower this model's token count, so neither is compared."
        )
    if chosen.holdout is None:
        return [
            *found,
            "This choice was not confirmed on the holdout. Measure it with `aim-tune eval` before you serve it.",
        ]
    found += scoring_notes(chosen.holdout, run.measure)
    return found + _evidence_notes(run)


def _evidence_notes(run: Result) -> list[str]:
    """What more items, or more of the holdout, could settle."""
    point, wanted = run.chosen, USEFUL_POINTS
    if run.budget.max_drop is not None:  # the test that ended the sequence
        wanted, limits = run.budget.max_drop, run.costing.limits(run.budget)
        order = in_test_order(run, [each for each in run.trials if budget_used(vars(each), limits) <= 1])
        if not (failed := [each for each in order if worst_drop(run, each) > wanted]):
            return []
        if (point := failed[0]).holdout is None:
            return ["The run did not confirm any cheaper setting. To test those, give the search's command this limit."]
    change = run.change(point)
    if not (change and point.holdout and wanted and -change.high < wanted < change.worst_drop):
        return []
    note = f"The slice is too small to tell whether {'the choice' if point is run.chosen else point.config} loses "
    note += f"more than {wanted:g} points."
    needed = items_to_prove(wanted, change, point.holdout.items)
    items = run.provenance.get("search_items", 0) + point.holdout.items
    if needed and (total := _rounded(needed + min(needed, MOST_SEARCH_ITEMS))) > items:
        note += f" If it loses what was measured, showing that would take about {total:,} items."
    return [note]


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
            f"would take about {_rounded(needed):,} items."
        )
    if comparison.unparsed or comparison.baseline_unparsed:
        found.append(
            f"No answer could be read from {comparison.unparsed} of {comparison.items} outputs "
            f"({comparison.baseline_unparsed} unreduced). They count as wrong."
        )
    if comparison.cut or comparison.baseline_cut:
        found.append(
            f"{comparison.cut} of {comparison.items} answers were cut before their end ({comparison.baseline_cut} "
            "unreduced), at the limit on their length or in a loop. --max-new-tokens sets that limit."
        )
    if comparison.not_compared:
        found.append(
            f"Agreement leaves out {comparison.not_compared} of {comparison.items} items, on which both answers were "
            "cut or unreadable."
        )
    return found


def _rounded(count: float) -> int:
    """To two digits."""
    return int(float(f"{count:.2g}"))
