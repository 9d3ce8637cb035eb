"""Successive halving: all settings run on a few items, and each further rung gives the best ones twice as many."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from aim_tune.evaluate.measurements import Measurements
from aim_tune.evaluate.outcomes import Floats, Outcome
from aim_tune.results.paired import is_near_chance
from aim_tune.search.space import Candidate

FIRST_RUNG_ITEMS = 16
LABEL_WEIGHT = 0.5


@dataclass(frozen=True)
class Tried:
    loss: float
    """On the finalists' scale. For a setting that dropped out, this allows for the items that it never saw."""
    outcomes: Floats
    """[items, the fields of `Outcome`], on the first items of the search."""
    finalist: bool


class SuccessiveHalving:
    def __init__(self, measurements: Measurements, places: Sequence[int], sees_more: bool) -> None:
        self.measurements, self.places, self.sees_more = measurements, places, sees_more
        self.tried: dict[Candidate, Tried] = {}
        self.trusts_labels = True
        self.finished = True
        """False if the deadline came before the last rung."""

    def run_rung(self, candidates: Sequence[Candidate], items: int) -> None:
        """Measure `candidates` together on the first `items`. They become the finalists, and all others drop out."""
        places = self.places[:items]
        configs = [self.measurements.unreduced, *(candidate.config for candidate in candidates)]
        step = f"Trying {len(candidates)} settings on {len(places)} items"
        unreduced, *outcomes = self.measurements.outcomes(places, configs, step)
        reference, weight = Outcome(*unreduced.mean(axis=0)), self._label_weight(places, unreduced)

        rises = {}
        for candidate, own in zip(candidates, outcomes, strict=True):
            mean = Outcome(*own.mean(axis=0))
            loss = float((1 - weight) * mean.distance + weight * (reference.right - mean.right))
            if candidate in self.tried:
                rises[candidate] = loss - self.tried[candidate].loss
            self.tried[candidate] = Tried(loss, own, finalist=True)
        # Were the first items easy, a setting that dropped out would look better than those that beat it.
        # So its loss rises as that of the finalists in the nearest tier did.
        for dropped in self.tried.keys() - candidates:
            nearest = min(abs(each.tier - dropped.tier) for each in rises)
            rise = float(np.mean([rises[each] for each in rises if abs(each.tier - dropped.tier) == nearest]))
            self.tried[dropped] = replace(self.tried[dropped], loss=self.tried[dropped].loss + rise, finalist=False)

    def run_later_rungs(self, keep: int, favour_budget: bool) -> None:
        """The tier at the budget promotes `keep` settings if it is favoured, and any other a quarter as many."""
        top_tier, items = min(candidate.tier for candidate in self.tried), FIRST_RUNG_ITEMS
        while items < len(self.places):
            finalists = [candidate for candidate, tried in self.tried.items() if tried.finalist]
            finalists.sort(key=lambda candidate: (self.tried[candidate].loss, candidate.cost))
            promoted = []
            for tier in sorted({candidate.tier for candidate in finalists}):
                count = max(2, keep) if favour_budget and tier == top_tier else max(1, keep // 4)
                # A setting must also beat those of the cheaper tiers.
                promoted += [candidate for candidate in finalists if candidate.tier >= tier][:count]
            items, keep = 2 * items, keep // 2
            self.run_rung(list(dict.fromkeys(promoted)), items)

    def _label_weight(self, places: Sequence[int], unreduced: Floats) -> float:
        """Labels join the loss only where the unreduced model is well above chance."""
        rows = zip((self.measurements.items[place] for place in places), unreduced, strict=True)
        scores = [(Outcome(*row).score, item.chance) for item, row in rows if item.answers]
        self.trusts_labels = bool(scores) and not is_near_chance(*100 * np.mean(scores, axis=0))
        if not self.trusts_labels:
            return 0.0
        # With more frames, moving away from the unreduced model's answers is the aim, so only labels can judge.
        return 1.0 if self.sees_more else LABEL_WEIGHT
