"""Which signal should steer, and does the answer hold? Searches are replayed over a table of all settings × items.

python -m studies.replay DATA
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import optuna

from aim_tune import AimConfig, Budget
from aim_tune.evaluate.outcomes import Floats, Outcome
from aim_tune.results.costing import Costing
from aim_tune.results.paired import groups_of, paired_interval
from aim_tune.search.race import TRIALS, Race, Signal, blended
from aim_tune.search.space import thin_out
from studies.workloads import FRACTIONS, SMALL, costing_of, open_workload, parser_for

RATIOS, STARTS, ENDS = (0.25, 0.5, 0.75, 1.0), (2, 8, 15, 22), (9, 16, 24, 31)
MERGE_ONLY = (1.0, 0.875, 0.75, 0.625, 0.5, 0.375, 0.25, 0.125)
SIGNALS: dict[str, Signal] = {
    "accuracy": lambda own, unreduced: unreduced.score - own.score,
    "distance": blended(0.0),
    "half and half": blended(0.5),
    "expected score": blended(1.0),
}


def grid_shares(costing: Costing) -> dict[AimConfig, float]:
    """The table's settings, the unreduced one first, each with its share of the FLOPs."""
    grid = [AimConfig(ratio, image_size=512) for ratio in MERGE_ONLY]
    grid += [AimConfig(r, l1, l2, image_size=512) for r in RATIOS for l1 in STARTS for l2 in ENDS if l1 < l2]
    flops = costing.table(grid)["llm_tflops"]
    shares = zip(grid, flops / flops[0], strict=True)
    return {config: share for config, share in shares if config.l1 is None or share <= max(FRACTIONS)}


def plain_loop(scores: dict[AimConfig, float], fitting: set[AimConfig], seed: int) -> AimConfig:
    """Sixty TPE trials on accuracy, with the budget as a constraint."""
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    best: dict[AimConfig, float] = {}
    for _ in range(60):
        trial = study.ask()
        l1 = (*STARTS, ENDS[-1])[trial.suggest_int("l1", 0, len(STARTS))]
        l2 = ENDS[trial.suggest_int("l2", 0, len(ENDS) - 1)]
        ratio = trial.suggest_float("ratio", 0.125, 1.0, step=0.125)
        prunes = l1 in STARTS and l1 < l2 and ratio in RATIOS
        config = AimConfig(ratio, l1, l2, image_size=512) if prunes else AimConfig(ratio, image_size=512)
        trial.set_constraint("budget", float(config not in fitting))
        study.tell(trial, scores.get(config, 0.0))
        if config in fitting:
            best[config] = scores[config]
    return max(best, key=best.__getitem__)


def covers(changes: Floats, groups: Sequence[Sequence[int]], rng: np.random.Generator) -> float:
    """How often the interval from 50 images, drawn with replacement, holds the change over all of `groups`."""
    truth, hits = 100 * changes[np.concatenate(groups)].mean(), []
    for _ in range(20):
        drawn = [groups[n] for n in rng.integers(len(groups), size=50)]
        interval = paired_interval(changes[np.concatenate(drawn)], np.repeat(range(50), [len(each) for each in drawn]))
        hits.append(interval.low <= truth <= interval.high)
    return float(np.mean(hits))


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--splits", type=int, default=30)
    arguments = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    subject, measurements = open_workload(arguments, SMALL, "photos")
    costing, items = costing_of(subject), subject.data.items
    grid = list(share := grid_shares(costing))
    table = measurements.outcomes(range(len(items)), grid)
    score = dict(zip(grid, table[..., Outcome._fields.index("score")], strict=True))
    numbers = groups_of(items)
    groups = [np.flatnonzero(numbers == number).tolist() for number in range(numbers.max() + 1)]
    spaces = {fraction: thin_out(costing, Budget(fraction=fraction), grid, {}) for fraction in FRACTIONS}

    found: dict[str, list[float]] = defaultdict(list)
    coverage = []
    for seed in range(arguments.splits):
        rng = np.random.default_rng(seed)
        order = [groups[n] for n in rng.permutation(len(groups))]
        search, whole, unseen = (np.concatenate(part).tolist() for part in (order[:50], order[:100], order[100:]))
        for fraction, space in spaces.items():
            fitting = [config for config in grid if share[config] <= fraction]
            chosen = {"best in hindsight": max(fitting, key=lambda config: score[config].mean())}
            for places in (search, whole):
                seen = {config: score[config][places].mean() for config in grid}
                chosen[f"plain loop on {len(places)}"] = plain_loop(seen, set(fitting), seed)
            for name, signal in SIGNALS.items():
                race = Race(measurements, search, signal)
                race.run(space, TRIALS, seed, float("inf"), favour_budget=True)
                chosen[f"race on {name}"] = min(race.running, key=lambda each: race.standings[each].loss).config
            for name, config in chosen.items():
                found[name].append(100 * score[config][unseen].mean())
            coverage.append(covers(score[chosen["race on half and half"]] - score[grid[0]], order[50:], rng))

    print(f"{len(grid)} settings × {len(items)} items; unreduced {100 * score[grid[0]].mean():.1f}")
    print(
        f"Measured accuracy on unseen images, mean of {arguments.splits} splits (± its standard error against the loop)"
    )
    print(f"{'budget':<24}" + "".join(f"{fraction:>7}" for fraction in FRACTIONS) + "    all")
    for name, values in found.items():
        by_split = np.reshape(values, (-1, len(FRACTIONS)))
        gap = (by_split - np.reshape(found["plain loop on 200"], by_split.shape)).mean(axis=1)
        cells = "".join(f"{value:7.1f}" for value in by_split.mean(axis=0))
        print(f"{name:<24}{cells}{by_split.mean():7.2f} ± {gap.std() / len(gap) ** 0.5:.2f}")
    print(f"The 95% intervals cover the true change {np.mean(coverage):.1%} of the time.")


if __name__ == "__main__":
    main()
