"""Run many settings on a few items, and spend the rest of the slice on the close calls."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import cycle, islice

import numpy as np

from aim_tune.evaluate.measurements import Measurements, OutOfTime
from aim_tune.evaluate.outcomes import Floats, Outcome
from aim_tune.results.paired import is_near_chance
from aim_tune.search.proposals import by_optuna, by_surrogate
from aim_tune.search.space import Candidate

TRIALS = 48
FIRST_ITEMS = 16
LABEL_WEIGHT = 0.5

Signal = Callable[[Outcome, Outcome], float]
"""A loss, from the mean outcomes of a setting and of the unreduced model on the same items."""


def blended(label_weight: float) -> Signal:
    """How far the answer probabilities moved, joined with the expected score that was lost."""
    return lambda own, unreduced: (1 - label_weight) * own.distance + label_weight * (unreduced.right - own.right)


@dataclass(frozen=True)
class Standing:
    loss: float
    outcomes: Floats
    """[items, the fields of `Outcome`], on the first items of the search."""
    handicap: float = 0.0
    """For one that dropped out: how much the items that it never saw raised its nearest rivals' loss."""


class Race:
    def __init__(
        self,
        measurements: Measurements,
        places: Sequence[int],
        signal: Signal | None = None,
        on_entry: Callable[[Candidate], None] = lambda _: None,
    ) -> None:
        self.measurements, self.places, self.signal, self.on_entry = measurements, places, signal, on_entry
        self.standings: dict[Candidate, Standing] = {}
        self.running: list[Candidate] = []
        """The settings still in the race, and in the end its finalists. They have all seen the same items."""
        self.finished = False
        self.trusts_labels = True
        self._sees_more = False

    def run(self, space: Sequence[Candidate], trials: int, seed: int, deadline: float, favour_budget: bool) -> None:
        """With `favour_budget`, half of the effort goes to the tier at the budget, where the choice will be."""
        tiers = sorted({candidate.tier for candidate in space})
        turns = cycle(
            [each for tier in tiers[1:] for each in (tiers[0], tier)] if favour_budget and tiers[1:] else tiers
        )
        self._sees_more = any(each.sees_more for each in space)
        first = [candidate for candidate in space if candidate.label]
        with suppress(OutOfTime):
            first += by_optuna(
                [c for c in space if not c.label] or space, {}, list(islice(turns, trials // 2 or 1)), seed
            )
            # One batch always runs, so that there is an answer however short the time is.
            self._enter(list(dict.fromkeys(first)), min(FIRST_ITEMS, self.measurements.block))
            self.measurements.deadline = deadline
            self._measure(self.running, FIRST_ITEMS)
            self._enter(by_optuna(space, self._losses(), list(islice(turns, trials // 6)), seed + 1), FIRST_ITEMS)
            for _ in range(2):
                self._enter(by_surrogate(space, self._losses(), list(islice(turns, trials // 6))), FIRST_ITEMS)

            items, share = FIRST_ITEMS, trials // 6
            while items < len(self.places):
                items *= 2
                best_tier = max(2, share) if favour_budget else max(1, share // 4)
                before = self._losses()
                self._measure(self._leaders(tiers[0], best_tier, max(1, share // 4)), items)
                self._handicap(before)
                share //= 2
            self.finished = True
        self.measurements.deadline = float("inf")

    def _losses(self) -> dict[Candidate, float]:
        return {candidate: self.standings[candidate].loss for candidate in self.running}

    def _leaders(self, top_tier: int, at_top: int, elsewhere: int) -> list[Candidate]:
        """The best few of each tier. One that a cheaper setting beats also has that one to beat in its own tier."""
        losses, leaders = self._losses(), []
        for tier in sorted({candidate.tier for candidate in losses}):
            rivals = sorted((c for c in losses if c.tier >= tier), key=lambda c: (losses[c], c.cost))
            leaders += rivals[: at_top if tier == top_tier else elsewhere]
        return list(dict.fromkeys(leaders))

    def _handicap(self, before: dict[Candidate, float]) -> None:
        """Without this, a setting that lost on easy first items would look better than those that beat it."""
        rises = {candidate: loss - before[candidate] for candidate, loss in self._losses().items()}
        for out in self.standings.keys() - rises.keys():
            nearest = min(abs(each.tier - out.tier) for each in rises)
            rise = float(np.mean([rises[each] for each in rises if abs(each.tier - out.tier) == nearest]))
            self.standings[out] = replace(self.standings[out], handicap=self.standings[out].handicap + rise)

    def _enter(self, newcomers: list[Candidate], items: int) -> None:
        for candidate in newcomers:
            self.on_entry(candidate)
        self._measure([*self.running, *newcomers], items)

    def _measure(self, candidates: list[Candidate], items: int) -> None:
        places = self.places[:items]
        configs = [self.measurements.unreduced, *(candidate.config for candidate in candidates)]
        step = f"Racing {len(candidates)} settings on {len(places)} items"
        unreduced, *outcomes = self.measurements.outcomes(places, configs, step)
        reference = Outcome(*unreduced.mean(axis=0))
        signal = self.signal or self._signal_for(places, unreduced)
        for candidate, own in zip(candidates, outcomes, strict=True):
            self.standings[candidate] = Standing(signal(Outcome(*np.mean(own, axis=0)), reference), own)
        self.running = candidates

    def _signal_for(self, places: Sequence[int], unreduced: Floats) -> Signal:
        """Labels join the signal only where the unreduced model is well above chance."""
        items = [self.measurements.items[place] for place in places]
        scores = [
            (Outcome(*row).score, item.chance) for item, row in zip(items, unreduced, strict=True) if item.answers
        ]
        self.trusts_labels = bool(scores) and not is_near_chance(*100 * np.mean(scores, axis=0))
        # With more frames, moving away from the unreduced model's answers is the aim, so only labels can judge.
        return blended((1.0 if self._sees_more else LABEL_WEIGHT) if self.trusts_labels else 0.0)
