"""What a result says, in plain words. The terminal and the page both show these."""

import math
import re
from collections.abc import Sequence
from pathlib import PureWindowsPath

from aim_tune.report.verdict import rounded_up, setting_name, speed_text, unproved_text
from aim_tune.results.budget import COSTS
from aim_tune.results.choice import in_test_order
from aim_tune.results.paired import is_near_chance
from aim_tune.results.result import Comparison, Interval, Point, Result, baseline_name
from aim_tune.results.verdict import timed_as_planned
from aim_tune.text import counted

_FOLDERS = re.compile(r"(?<![^\s('\"])(?:[A-Z]:|~)?[/\\](?=\S)(?:[^/\\\n;]*[/\\])+")
_BASES = {"holdout": "measured on the holdout", "estimated": "estimated from the search", "published": "published"}


def without_folders(text: str) -> str:
    """Absolute paths cut down to their last name, for what is shared: folders tell of people and projects."""
    if PureWindowsPath(text).root or text.startswith(("~/", "file:")):
        return PureWindowsPath(text).name
    return _FOLDERS.sub("", text)


def interval_text(change: Interval) -> str:
    return f"{change.value:+.1f} [{change.low:+.1f}, {change.high:+.1f}]"


def number(value: float) -> str:
    """Three digits or more, and never a power of ten."""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value or 1)))}f}"


def budget_text(run: Result) -> str:
    limits, budget = run.costing.limits(run.budget), run.budget
    if budget.memory_gb is None:
        del limits["memory_gb"]
    parts = {key: f"{number(limit)} {COSTS[key][1]} of {COSTS[key][0]}" for key, limit in limits.items()}
    if budget.fraction is not None and math.isclose(limits["llm_tflops"], budget.fraction * run.baseline.llm_tflops):
        parts["llm_tflops"] += f" ({budget.fraction:.0%} of unreduced)"
    if budget.speedup is not None:
        parts["request_ms"] = f"at least {budget.speedup:g}× faster"
    if budget.max_drop is not None:
        parts["loss"] = f"a loss of at most {budget.max_drop:g} points"
    deployment = run.costing.deployment
    where = f"{deployment.device.name}, {deployment.target}, batch {deployment.batch_size}"
    return f"{', '.join(parts.values()) or 'no limit'}; {where}"


def choice_text(run: Result) -> str:
    """In words, and by its parameters too, unless they name a layer that the model lacks."""
    config, name = run.chosen.config, setting_name(run, run.chosen)
    return f"{name} [{config}]" if config.reduces and (config.l2 or 0) <= run.costing.shape.layers else name


def timed_text(run: Result, point: Point) -> str | None:
    timed = run.timing(point)
    if timed is None:
        return None
    times = f"{number(timed.baseline_request_ms)} ms unreduced"
    if point.config != run.baseline.config:
        times = f"{speed_text(timed.speedup)}: {number(timed.request_ms)} ms against {times}"
    return f"{times} (measured on {timed.device}; median of {counted(timed.requests, 'single request')})"


def predicted_text(run: Result, point: Point) -> str:
    deployment = run.costing.deployment
    times = f"{number(run.baseline.request_ms)} ms unreduced"
    if point.config != run.baseline.config:
        times = f"{speed_text(run.speedup(point))}: {number(point.request_ms)} ms against {times}"
    answers = f"answers of {counted(deployment.answer_tokens, 'token')}"
    return f"{times} (predicted for {deployment.device.name}, with {answers})"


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


def savings(run: Result) -> list[tuple[str, str, str, str]]:
    """Predicted: each figure's name, unreduced, chosen, and how the choice compares."""
    costs = {
        "request_ms": "Whole request, ms",
        "ttft_ms": "First token, ms",
        "vision_ms": "Vision encoder, ms",
        "prefill_ms": "LLM prefill, ms",
        "llm_tflops": "LLM prefill, TFLOPs",
        "memory_gb": "Memory, GB",
        "cost_per_1k_requests": "Cost of 1,000 requests",
        "largest_batch_cost_per_1k_requests": "The same at the largest batch",
    }
    rates = {
        "requests_per_second": f"Requests a second, batch {run.costing.deployment.batch_size}",
        "largest_batch": "Largest batch that fits",
        "largest_batch_requests_per_second": "Requests a second at that batch",
    }
    rows = []
    for key, name in (costs | rates).items():
        old, new = getattr(run.baseline, key), getattr(run.chosen, key)
        if new:
            cells = [f"{each:,}" if isinstance(each, int) else number(each) if each else "-" for each in (old, new)]
            rows.append((name, cells[0], cells[1], _change_text(old, new)))
    return rows


def _change_text(old: float | None, new: float) -> str:
    if not old or abs(new / old - 1) < 0.005:
        return ""
    return f"{new / old:.2f}× more" if new > old else f"{old / new:.2f}× less"


def front_rows(run: Result, step: int = 1) -> list[tuple[str, ...]]:
    """A header, the front, and then any alternative or confirmed setting that is not on it.

    Of the front's unconfirmed points, every `step`-th is shown.
    """
    front = [p for n, p in enumerate(run.front) if n % step == 0 or p.holdout or p.config == run.chosen.config]
    on_front = {point.config for point in front}
    others = [p for p in run.trials if p.holdout or p.label or p.config == run.chosen.config]
    fitting, shows_axis = {point.config for point in run.fitting}, run.axis != "request_ms"

    def row(point: Point) -> tuple[str, ...]:
        mark = ">" if point.config == run.chosen.config else "" if point.config in fitting else "x"
        cells = [mark, setting_name(run, point) + (f" [{point.label}]" if point.label else "")]
        if shows_axis:
            cells.append(number(getattr(point, run.axis)))
        cells.append(f"{run.speedup(point):.2f}×")
        if run.evidence == "published":
            return (*cells, f"{point.accuracy:.1f}")
        estimate, change = getattr(point.estimate, run.measure), run.change(point)
        if change is None:
            return (*cells, "" if estimate is None else f"~{estimate:.1f}", "")
        is_unreduced = point.config == run.baseline.config
        return (*cells, f"{getattr(point.holdout, run.measure):.1f}", "" if is_unreduced else interval_text(change))

    header = ["", "Setting"]
    if shows_axis:
        header.append(f"{COSTS[run.axis][1]} predicted")
    header.append("Speed-up predicted")
    header += ["Score published"] if run.evidence == "published" else ["Score measured", "Change, 95% interval"]
    return [tuple(header), *map(row, [*front, *(point for point in others if point.config not in on_front)])]


def device_rows(runs: Sequence[Result]) -> list[tuple[str, ...]]:
    """A header, and each device's own choice."""
    header = ("Device", "Verdict", "Setting", "Score", "Request ms", "Speed-up", "Requests a second", "Largest batch")
    rows: list[tuple[str, ...]] = [(*header, "Requests there", "Cost of 1,000", "Cost there")]
    for run in runs:
        point, name = run.chosen, run.costing.deployment.device.name
        if run.nothing_fits:
            rows.append((name, "", "nothing fits"))
            continue
        score = f"{'~' if point.basis == 'estimated' else ''}{getattr(point, run.measure):.1f}"
        rates = (point.requests_per_second, point.largest_batch_requests_per_second)
        prices = (point.cost_per_1k_requests, point.largest_batch_cost_per_1k_requests)
        rate, largest_rate, price, largest_price = (number(each) if each else "" for each in (*rates, *prices))
        speed = (number(point.request_ms), f"{run.speedup(point):.2f}×", rate, f"{point.largest_batch:,}", largest_rate)
        rows.append((name, run.verdict, setting_name(run, point), score, *speed, price, largest_price))
    has_prices = any(run.costing.deployment.price_per_hour for run in runs)
    return rows if has_prices else [row[:9] for row in rows]


def category_rows(whole: Comparison) -> list[tuple[str, ...]]:
    """A header, all the items, and each category."""
    rows: list[tuple[str, ...]] = [("Measured", "Items", "Unreduced", "Setting", "Agreement")]
    for each in (whole.as_category("all"), *whole.categories):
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
    if run.verdict == "keep" and chosen.llm_tflops < 0.95 * run.baseline.llm_tflops:
        found.append(
            "On this device the best setting saves FLOPs but no time. Try a larger --batch-size, or ask for time "
            "itself with --speedup or --max-drop."
        )
    timed, wanted = run.timed, run.budget.speedup
    if timed and wanted and timed_as_planned(run, timed) and timed.speedup < wanted and not run.nothing_fits:
        found.append(f"The stopwatch shows {timed.speedup:.2f}×, which is short of the {wanted:g}× that you asked for.")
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
    if unproved := unproved_text(run):
        found.append(unproved)
    if _ran_out_of_tests(run):
        found.append("The run did not confirm any faster setting. To test those, give the search's command this limit.")
    return found


def _ran_out_of_tests(run: Result) -> bool:
    """Whether the tests of `max_drop` ended at a setting that was never run on the holdout."""
    if run.budget.max_drop is None:
        return False
    failed = [each for each in in_test_order(run, run.fitting) if run.worst_drop(each) > run.budget.max_drop]
    return bool(failed) and failed[0].holdout is None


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
            f"would take about {rounded_up(needed):,} items."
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
