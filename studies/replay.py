"""Which sampler should propose, and which loss should steer? Searches are replayed over a table of settings × items.

python -m studies.replay DATA
"""

import argparse
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np
import optuna
from optuna.samplers import BaseSampler, GPSampler, QMCSampler, RandomSampler, TPESampler
from scipy import stats

from aim_tune import AimConfig, Budget
from aim_tune.data import read_slice
from aim_tune.evaluate.measurements import Measurements
from aim_tune.evaluate.outcomes import Floats, Outcome
from aim_tune.evaluate.subject import Subject
from aim_tune.model_files import read_model
from aim_tune.options import Search
from aim_tune.results.costing import Costing
from aim_tune.results.paired import groups_of
from aim_tune.search.halving import LABEL_WEIGHT, SuccessiveHalving
from aim_tune.search.space import Candidate, Space
from aim_tune.search.study import TRIALS, run_study
from aim_tune.search.work import Work
from studies.workloads import SMALL, cache_at, costing_of, parser_for

FRACTIONS = (0.4, 0.6)


@dataclass(frozen=True)
class Method:
    sampler: Callable[..., BaseSampler] = TPESampler
    loss: str = "both"
    """A key of `Table.losses`."""
    draws: bool = False
    """Whether the settings to try are drawn beforehand, which leaves the sampler no choice."""


METHODS = {
    "random": Method(RandomSampler, draws=True),
    "qmc": Method(partial(QMCSampler, scramble=True, warn_independent_sampling=False)),
    "tpe": Method(TPESampler),
    "independent-tpe": Method(partial(TPESampler, multivariate=False)),
    "gp": Method(GPSampler),
    "tpe-on-accuracy": Method(loss="accuracy"),
    "tpe-on-distance": Method(loss="distance"),
    "tpe-on-expected-score": Method(loss="expected score"),
}


class Table:
    """Every setting's real outcomes on every item."""

    def __init__(self, measurements: Measurements, costing: Costing, configs: Sequence[AimConfig]) -> None:
        self.measurements, self.costing = measurements, costing
        self.rows = {config: row for row, config in enumerate(dict.fromkeys([measurements.unreduced, *configs]))}
        outcomes = measurements.outcomes(range(len(measurements.items)), list(self.rows))
        distance, right, score, _ = outcomes.transpose(2, 0, 1)  # each [settings, items]
        self.losses = {"accuracy": score[0] - score, "distance": distance, "expected score": right[0] - right}
        self.losses["both"] = (1 - LABEL_WEIGHT) * distance + LABEL_WEIGHT * (right[0] - right)


class Replay:
    """Stands in for `Measurements`. Its items have no labels, so a search steers by the `loss` given as distance."""

    def __init__(self, table: Table, loss: str) -> None:
        self.rows, self.losses, real = table.rows, table.losses[loss], table.measurements
        self.unreduced, self.block, self.processes = real.unreduced, real.block, real.processes
        self.skipped: dict[AimConfig, str] = {}
        self.items = [replace(item, answers=()) for item in real.items]

    def outcomes(self, places: Sequence[int], configs: Sequence[AimConfig], step: str) -> Floats:
        outcomes = np.zeros((len(configs), len(places), len(Outcome._fields)))
        outcomes[..., 0] = self.losses[np.ix_([self.rows[config] for config in configs], places)]
        return outcomes


def open_photos(arguments: argparse.Namespace) -> tuple[Subject, Measurements]:
    """Two yes-or-no questions about each photo. What was measured before is not measured again."""
    whole = read_slice(arguments.data / "slices/photos/questions.jsonl", prompt="{question} Answer yes or no.")
    by_photo: dict[Any, list[Any]] = {}
    for item in whole.items:
        if item.metric == "yes-no":
            by_photo.setdefault(item.media, []).append(item)
    items = [item for questions in by_photo.values() for item in questions[:2]][: arguments.items]
    subject = Subject.of(read_model(SMALL), replace(whole, items=tuple(items)), AimConfig(image_size=512), "bfloat16")
    return subject, subject.measurements(cache_at(arguments.out / "replay.jsonl"))


def drawn(space: Sequence[Candidate], trials: int, rng: np.random.Generator) -> list[Candidate]:
    """The labelled alternatives, and from each tier as many settings as a search would try, all equally likely."""
    settings, tiers = [each for each in space if each.label], sorted({each.tier for each in space})
    for tier in tiers:
        pool = [each for each in space if each.tier == tier and not each.label]
        count = trials // 2 if tier == 0 else trials // 2 // (len(tiers) - 1)
        settings += [pool[place] for place in rng.permutation(len(pool))[:count]]
    return settings


def replay(table: Table, space: Sequence[Candidate], method: Method, trials: int, seed: int) -> list[float]:
    """Search on half of the photos. The regrets on the other half, in points, and the work done."""
    photos = groups_of(table.measurements.items)
    rng = np.random.default_rng(seed)
    shuffled = rng.permutation(photos.max() + 1)
    search, other = np.array_split(np.argsort(shuffled[photos], kind="stable"), 2)
    measurements = cast(Measurements, Replay(table, method.loss))
    offered = drawn(space, trials, rng) if method.draws else space
    work = Work(table.costing, measurements.items, Search.passes)
    halving = SuccessiveHalving(measurements, search.tolist(), Budget(), work)
    run_study(halving, offered, trials=trials, sampler=method.sampler(seed=seed))
    tried = {each.candidate: each for each in halving.tried.values()}
    finalists = sorted((each for each in tried if tried[each].finalist), key=lambda each: tried[each].loss)

    def regret(loss: str, tier: int) -> float:
        """How much more the choice loses than the best setting, were the budget at the top of `tier`."""
        means = 100 * table.losses[loss][:, other].mean(axis=1)
        chosen = next(each for each in finalists if each.tier >= tier)
        return float(
            means[table.rows[chosen.config]] - min(means[table.rows[c.config]] for c in space if c.tier >= tier)
        )

    cheaper = np.mean([regret("both", tier) for tier in {each.tier for each in space} - {0}])
    return [
        regret("both", 0),
        regret("accuracy", 0),
        float(cheaper),
        sum(len(each.outcomes) for each in tried.values()),
    ]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--items", type=int, default=96)
    parser.add_argument("--splits", type=int, default=100)
    parser.add_argument("--trials", type=int, default=TRIALS)
    parser.add_argument(
        "--methods", nargs="+", choices=METHODS, default=list(METHODS), help="the first is the baseline"
    )
    arguments = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    subject, measurements = open_photos(arguments)
    costing = costing_of(subject)
    whole = [Space.of(costing, Budget(fraction=each), {}, False).candidates([costing.unreduced]) for each in FRACTIONS]
    spaces = [[candidate for candidate in space if candidate.fits] for space in whole]
    table = Table(measurements, costing, [candidate.config for space in spaces for candidate in space])

    print(f"{len(table.rows) - 1} settings × {len(measurements.items)} items, {arguments.splits} splits")
    print("Measured regret in points (its difference from the first method's ± a 95% interval over the splits)")
    print(f"{'':24}{'loss':24}{'accuracy':24}{'loss in cheaper tiers':24}outcomes  CPU seconds")
    results = {}
    for name in arguments.methods:
        begun = time.process_time()
        runs = [
            [replay(table, space, METHODS[name], arguments.trials, seed) for space in spaces]
            for seed in range(arguments.splits)
        ]
        seconds = (time.process_time() - begun) / arguments.splits / len(spaces)
        results[name] = np.mean(runs, axis=1)  # [splits, 4]
        gaps = results[name] - results[arguments.methods[0]]
        margins = stats.t.ppf(0.975, len(gaps) - 1) * stats.sem(gaps)
        means = results[name].mean(axis=0)
        cells = [f"{means[n]:.2f} ({gaps[:, n].mean():+.2f} ± {margins[n]:.2f})" for n in range(3)]
        print(f"{name:24}{cells[0]:24}{cells[1]:24}{cells[2]:24}{means[3]:<10.0f}{seconds:.2f}", flush=True)


if __name__ == "__main__":
    main()
