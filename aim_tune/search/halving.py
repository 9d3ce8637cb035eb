"""Successive halving: all settings run on a few items, and each further rung gives the best ones twice as many."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from aim_tune.config import AimConfig
from aim_tune.evaluate.evaluator import TooLarge
from aim_tune.evaluate.measurements import Measurements, OutOfTime
from aim_tune.evaluate.outcomes import Floats, Outcome
from aim_tune.results.budget import Budget
from aim_tune.results.choice import front_of
from aim_tune.results.paired import is_near_chance
from aim_tune.search.space import Candidate, way_of
from aim_tune.search.standings import Mean, comparable_losses, mean_of, rising
from aim_tune.search.work import Work
from aim_tune.text import counted

FIRST_RUNG_ITEMS = 8
LABEL_WEIGHT = 0.5
HOPELESS = 0.1
"""A setting with a smaller chance than this gets no more items."""
_FRONT_ITEMS = 16
"""The settings that only fill in the front run on no more than this many."""
_LEADING_ENCODINGS = 3


@dataclass(frozen=True)
class Tried:
    candidate: Candidate
    outcomes: Floats
    """[items, the fields of `Outcome`], on the first items of the search."""
    finalist: bool = True
    """Whether it is still unbeaten. If it has fewer items than others, more would have cost too much."""
    loss: float = 0.0
    """For a setting that stopped early, this allows for the items that it never saw."""


class SuccessiveHalving:
    """It may do all of `work` but the `reserve`, and runs until the `deadline`."""

    def __init__(
        self,
        measurements: Measurements,
        places: Sequence[int],
        budget: Budget,
        work: Work,
        reserve: float = 0.0,
        deadline: float = float("inf"),
    ) -> None:
        self.measurements, self.places, self.budget = measurements, places, budget
        self.work, self.reserve, self.deadline = work, reserve, deadline
        self.tried: dict[AimConfig, Tried] = {}
        self.reference: Floats = np.empty((0, len(Outcome._fields)))
        """The unreduced model's outcomes."""
        self.trusts_labels = True
        self.finished = True
        """False if the deadline came before the last rung."""

    @property
    def work_left(self) -> float:
        return self.work.left - self.reserve

    def affordable(self, candidates: Iterable[Candidate], items: int, most: float, least: int = 0) -> list[Candidate]:
        by_config = {candidate.config: candidate for candidate in candidates}
        return [by_config[config] for config in self.work.affordable(by_config, self.places[:items], most, least)]

    def run_rung(self, candidates: Sequence[Candidate], items: int, what: str = "") -> None:
        """Measure `candidates` together on the first `items`. `what` says more of them, for the progress line."""
        block = self.measurements.block
        if not self.tried:  # one block always runs, so that there is an answer however short the time is
            self._measure(candidates, min(items, block), what)
        self.measurements.deadline = self.deadline
        try:
            self._measure(candidates, items, what)
        except OutOfTime:
            self.finished = False
            raise
        finally:
            self.measurements.deadline = float("inf")

    def run_later_rungs(self, keep: int) -> None:
        """`keep` settings go on to the second rung, and half as many to each next one."""
        items = FIRST_RUNG_ITEMS
        while items < len(self.places):
            items, best = 2 * items, self._still_in_doubt(self.most_promising()[: max(2, keep)])
            front = self.front()
            unbeaten = {candidate.config for candidate in (*best, *front)}
            self.tried = {config: replace(each, finalist=config in unbeaten) for config, each in self.tried.items()}
            # Of each tier's front, the setting that loses least is the last.
            for_front = {candidate.tier: candidate for candidate in front}.values() if items <= _FRONT_ITEMS else ()
            wanted = [*best, *sorted(for_front, key=lambda candidate: abs(candidate.tier))]
            if not (promoted := self.affordable(wanted, items, self.work_left)):
                break
            self.run_rung(promoted, items)
            keep //= 2

    def most_promising(self) -> list[Candidate]:
        """The finalists that could be the choice, best first. The best of the leading encodings come before all."""
        fitting = [each for each in self.tried.values() if each.finalist and each.candidate.fits]
        if self.budget.max_drop is None:
            fitting.sort(key=lambda each: (each.loss, each.candidate.cost))
        else:
            fitting = [each for each in fitting if self.chance_safe(each.candidate.config) >= HOPELESS]
            fitting.sort(key=lambda each: (-self.expected_gain(each.candidate), each.loss))
        leaders: dict[AimConfig, Candidate] = {}
        for each in fitting:
            leaders.setdefault(each.candidate.config.encoding, each.candidate)
        return list(
            dict.fromkeys([*list(leaders.values())[:_LEADING_ENCODINGS], *(each.candidate for each in fitting)])
        )

    def _still_in_doubt(self, best: list[Candidate]) -> list[Candidate]:
        """Without those that the leader has clearly beaten. Under `max_drop` a slower setting may be needed too."""
        if self.budget.max_drop is not None:
            return best
        return [each for each in best if self.lead(best[0].config, each.config).chance_under(0) >= HOPELESS / 2]

    def front(self) -> list[Candidate]:
        return [each.candidate for each in front_of(self.tried.values(), "candidate.cost")]

    def chance_safe(self, config: AimConfig) -> float:
        """Roughly, that the holdout would find its loss within the limit. Greedy and expected scores count alike."""
        own, reference = self._paired(config)
        drops = (own.distance + 1 - own.agrees) / 2
        if self.trusts_labels:
            drops = (reference.right - own.right + reference.score - own.score) / 2
        return mean_of(100 * np.asarray(drops), unseen=50).chance_under(self.budget.safe_points)

    def expected_gain(self, candidate: Candidate) -> float:
        speedup = self.work.costing.unreduced_cost.request_ms / candidate.cost
        return float(np.log(speedup)) * self.chance_safe(candidate.config)

    def lead(self, config: AimConfig, rival: AimConfig) -> Mean:
        """How much less `config` loses than `rival`, on the items that both saw."""
        own, other = self._losses(config), self._losses(rival)
        seen = min(len(own), len(other))
        return mean_of(other[:seen] - own[:seen], unseen=0.1)

    def _measure(self, candidates: Sequence[Candidate], items: int, what: str) -> None:
        measurements, places = self.measurements, self.places[:items]
        step = f"Trying {counted(len(candidates), 'setting')}{what} on {counted(len(places), 'item')}"
        with suppress(TooLarge):
            measurements.outcomes(places, [measurements.unreduced, *(each.config for each in candidates)], step)
        candidates = [each for each in candidates if each.config not in measurements.skipped]
        configs = [measurements.unreduced, *(each.config for each in candidates)]
        reference, *outcomes = measurements.outcomes(places, configs, step)
        self.work.spend(configs, places)

        self.reference = max(self.reference, reference, key=len)
        self.trusts_labels = self._is_above_chance()
        for candidate, own in zip(candidates, outcomes, strict=True):
            known = self.tried.get(candidate.config)
            self.tried[candidate.config] = Tried(candidate, max(own, known.outcomes, key=len) if known else own)
        self.tried = {config: each for config, each in self.tried.items() if config not in measurements.skipped}
        losses = comparable_losses({config: self._losses(config) for config in self.tried})
        for series in self._encoder_series():
            items_seen = [len(self.tried[config].outcomes) for config in series]
            losses |= zip(series, rising([losses[config] for config in series], items_seen), strict=True)
        self.tried = {config: replace(each, loss=losses[config]) for config, each in self.tried.items()}

    def _encoder_series(self) -> list[list[AimConfig]]:
        """Settings that differ only in how far they reduce the encoder, mildest first.

        Fewer patches do not truly lose less, so where a few items say so, that is luck.
        """
        series = defaultdict(list)
        for config in sorted(self.tried, key=lambda config: -self.tried[config].candidate.cost):
            if config.reduces and not config.shortens_prompt:
                series[config.preprocessing, way_of(config, config.preprocessing)].append(config)
        return list(series.values())

    def _paired(self, config: AimConfig) -> tuple[Outcome, Outcome]:
        """Its outcomes and the unreduced model's, with a column for each field."""
        outcomes = self.tried[config].outcomes
        return Outcome(*outcomes.T), Outcome(*self.reference[: len(outcomes)].T)

    def _losses(self, config: AimConfig) -> Floats:
        """Labels join the loss only where the unreduced model is well above chance."""
        weight = 0.0
        if self.trusts_labels:
            # With more frames, moving away from the unreduced model's answers is the aim, so only labels can judge.
            weight = 1.0 if any(each.candidate.sees_more for each in self.tried.values()) else LABEL_WEIGHT
        own, reference = self._paired(config)
        return np.asarray((1 - weight) * own.distance + weight * (reference.right - own.right))

    def _is_above_chance(self) -> bool:
        rows = zip((self.measurements.items[place] for place in self.places), self.reference, strict=False)
        scores = [(Outcome(*row).score, item.chance) for item, row in rows if item.answers]
        return bool(scores) and not is_near_chance(*100 * np.mean(scores, axis=0))
