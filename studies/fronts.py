"""Held-out fronts of the full search, plain AIM and the simpler methods, on two models and three workloads.

python -m studies.fronts DATA [--cells MODEL:WORKLOAD:ITEMS:TRIALS:BUDGETS ...]
"""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import optuna
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from aim_tune import AimConfig, Budget, NothingFits
from aim_tune.evaluate.measurements import Measurements
from aim_tune.evaluate.outcomes import Floats, Outcome
from aim_tune.report.plot import COLOURS, MARKERS
from aim_tune.report.wording import interval_text
from aim_tune.results.budget import budget_used
from aim_tune.results.costing import Costing
from aim_tune.results.paired import groups_of, paired_interval
from aim_tune.results.result import Interval
from aim_tune.search.space import Candidate, Pins, build_space
from aim_tune.search.split import split
from aim_tune.search.study import run_study
from analytic.cost import Deployment
from analytic.devices import find_device
from studies.workloads import FRACTIONS, LARGER, SMALL, costing_of, open_workload, parser_for, varied

MODELS = {"256M": SMALL, "500M": LARGER}
# Sized to take under an hour on two CPU cores.
CELLS = ["256M:photos:400:72:5", "256M:photos-5-tiles:48:24:3", "256M:clips:72:30:3", "500M:photos:112:30:3"]
METHODS = ("plain AIM", "full search", "FastV", "pooling", "random", "fewer frames or pixels")

# At batch 1 these models wait for Python on any GPU, and nothing could halve their time.
DEPLOYMENT = Deployment(find_device("l4"), batch_size=32)


@dataclass(frozen=True, eq=False)
class Score:
    config: AimConfig
    share: float
    change: Interval
    expected_change: float
    """In the probability of the right answer, which is far steadier than a count of answers."""
    changes: Floats
    """Of each held-out item."""


def searched(
    measurements: Measurements,
    places: Sequence[int],
    costing: Costing,
    budgets: Sequence[Budget],
    plain: bool,
    trials: int,
) -> list[AimConfig | None]:
    """One search for all the budgets, each of which is a tier. Its choice under each."""
    pins = Pins(ranker="pagerank", floor=0.0) if plain else Pins()
    space: dict[AimConfig, Candidate] = {}
    for tier, budget in reversed(list(enumerate(budgets))):
        try:
            candidates = build_space(costing, budget, pins, other_views=not plain and budget.ttft_ms is not None)
        except NothingFits:
            continue
        for each in candidates:
            own_view = each.config.view == costing.unreduced
            if (each.tier == 0 or (each.label and not own_view)) and (own_view or not plain):
                space.setdefault(each.config, replace(each, tier=tier, label=None if own_view else each.label))
    if not space:
        return [None] * len(budgets)
    tried = run_study(measurements, places, list(space.values()), trials=trials, favour_budget=False).tried
    ranked = [each.config for each in sorted(tried, key=lambda each: tried[each].loss) if tried[each].finalist]
    return [next(iter(fitting(ranked, costing, budget)), None) for budget in budgets]


def fitting(configs: Sequence[AimConfig], costing: Costing, budget: Budget) -> list[AimConfig]:
    loads = budget_used(costing.table(configs), costing.limits(budget)) if configs else []
    return [config for config, load in zip(configs, loads, strict=True) if load <= 1]


def fixed(method: str, costing: Costing, budget: Budget) -> AimConfig | None:
    """A method with one dial, turned as far up as the budget allows."""
    view, layers = costing.unreduced, costing.shape.layers
    dial = {
        "FastV": [replace(view, l1=2, l2=3, ranker="last-token", floor=n / 64) for n in range(64)],
        "pooling": [replace(view, ratio=side**2 / 64) for side in range(1, 8)],
        "random": [replace(view, l1=2, l2=l2, ranker="random") for l2 in range(3, 3 * layers)],
        "fewer frames or pixels": [stored.view for stored in costing.views[1:]],
    }[method]
    return max(fitting(dial, costing, budget), key=lambda config: costing.cost(config).llm_tflops, default=None)


def run_cell(arguments: argparse.Namespace, cell: str) -> dict[str, list[Score | None]]:
    model, workload, *sizes = cell.split(":")
    count, trials, steps = map(int, sizes)
    fractions = np.linspace(max(FRACTIONS), min(FRACTIONS), steps).round(2).tolist()
    subject, measurements = open_workload(arguments, MODELS[model], workload, count)
    costing, parts = costing_of(subject, DEPLOYMENT, other_views=True), split(subject.data.items, 0)
    # A third searches and the rest judges, since here the judging is what needs the items.
    order, groups = parts.search + parts.holdout, groups_of(subject.data.items)
    cut = max(16, len(order) // 3 // 16 * 16)
    search, holdout = order[:cut], [place for place in order[cut:] if groups[place] not in groups[order[:cut]]]
    whole = costing.cost(subject.unreduced)
    budgets = [Budget(fraction=fraction) for fraction in fractions]
    timed = Budget(ttft_ms=whole.ttft_ms / 2)

    choices = {method: [fixed(method, costing, budget) for budget in (*budgets, timed)] for method in METHODS[2:]}
    for method, plain in zip(METHODS, (True, False), strict=False):
        choices[method] = searched(measurements, search, costing, budgets, plain, trials)
        choices[method] += searched(measurements, search, costing, [timed], plain, trials // 3)
    reference = Outcome(*measurements.outcomes(holdout, [subject.unreduced])[0].T)
    together = [config for method in METHODS if method != "pooling" for config in choices[method] if config]
    measurements.outcomes(holdout, list(dict.fromkeys(together)))

    def score(method: str, config: AimConfig) -> Score:
        if method == "pooling":
            own = varied(measurements, method, holdout, config)
        else:
            own = Outcome(*measurements.outcomes(holdout, [config])[0].T)
        changes = np.asarray(own.score - reference.score)
        change = paired_interval(changes, groups[holdout])
        expected = 100 * float(np.mean(own.right - reference.right))
        return Score(config, costing.cost(config).llm_tflops / whole.llm_tflops, change, expected, changes)

    print(
        f"\n### {model}, {workload}: unreduced {100 * np.mean(reference.score):.1f} on {len(holdout)} held-out items\n"
    )
    scores = {method: [score(method, config) if config else None for config in choices[method]] for method in METHODS}
    print_table(scores, fractions)
    print_goal(scores, groups[holdout])
    return scores


def print_goal(scores: dict[str, list[Score | None]], groups: ArrayLike) -> None:
    """The two searches against each other, over the budgets in FLOPs that both meet."""
    pairs = [(a, b) for a, b in zip(*(scores[method][:-1] for method in METHODS[:2]), strict=True) if a and b]
    plain, full = (np.mean([score.changes for score in side], axis=0) for side in zip(*pairs, strict=True))
    expected = [-np.mean([score.expected_change for score in side]) for side in zip(*pairs, strict=True)]
    print(
        f"\nMean loss: plain AIM {-100 * plain.mean():.1f} ({expected[0]:.1f}), full search {-100 * full.mean():.1f} "
        f"({expected[1]:.1f}); gain {interval_text(paired_interval(full - plain, groups))}",
        flush=True,
    )


def print_table(scores: dict[str, list[Score | None]], fractions: Sequence[float]) -> None:
    def cell(score: Score | None) -> str:
        if score is None:
            return "none fits"
        change = score.change
        return f"{change.value:+.1f} ±{(change.high - change.low) / 2:.0f} ({score.expected_change:+.1f})"

    print(f"| Method | {' | '.join(map(str, fractions))} | half the time |")
    print("|---" * (len(fractions) + 2) + "|")
    for method, row in scores.items():
        print(f"| {method} | {' | '.join(map(cell, row))} |")
    for method in METHODS[:2]:
        print(f"\n{method} chose: {'; '.join(str(score and score.config) for score in scores[method])}", flush=True)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--cells", nargs="+", default=CELLS)
    arguments = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    print("Measured change in accuracy ± its 95% interval (and in expected accuracy), by teacher forcing")
    rows = -(-len(arguments.cells) // 2)
    figure = Figure(figsize=(11, 3.8 * rows + 0.4), layout="constrained")
    for number, cell in enumerate(arguments.cells):
        scores = run_cell(arguments, cell)
        axes = figure.add_subplot(rows, 2, number + 1, title=", ".join(cell.split(":")[:2]))
        axes.set(xlabel="Share of LLM FLOPs (predicted)", ylabel="Change in accuracy (measured)")
        for (method, row), colour, marker in zip(scores.items(), COLOURS, MARKERS, strict=False):
            points = sorted(filter(None, row[:-1]), key=lambda score: score.share)
            value, low, high = np.array([[*vars(point.change).values()] for point in points]).reshape(-1, 3).T
            bars = np.abs([value - low, high - value])
            style = {"color": colour, "marker": marker, "elinewidth": 0.5, "label": None if number else method}
            axes.errorbar([point.share for point in points], value, bars, **style)  # type: ignore[arg-type]
    figure.legend(loc="outside lower center", ncols=len(METHODS), frameon=False)
    figure.savefig(arguments.out / "fronts.png", dpi=100)


if __name__ == "__main__":
    main()
