"""The settings worth running. The whole space is costed first, and only what fits and differs is kept."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from aim_tune.config import AimConfig
from aim_tune.search.budget import Budget, nothing_fits, strain
from aim_tune.search.costing import Costing
from analytic.schedule import merged_count

RATIOS = (1.0, 0.875, 0.75, 0.625, 0.5, 0.375, 0.25, 0.1875, 0.125, 0.0625, 0.03125, 0.015625)
FINE_RATIOS = tuple(n / 64 for n in range(64, 0, -1))
"""For the settings in which the ratio alone decides the cost."""
FLOORS = (0.25, 0.5)
"""For one cut and then a flat schedule. That loses to a slope at equal FLOPs, but it ranks once, which saves time."""
WEIGHTED_BELOW = 0.5
"""From here up there is one round of merging, in which all sizes are equal."""
RANKERS = ("question", "pagerank")
TIERS = 5
MAX_DROP_TIERS = 8


@dataclass(frozen=True)
class Pins:
    """Knobs that the user has fixed."""

    ratio: float | None = None
    l1: int | None = None
    l2: int | None = None
    floor: float | None = None
    ranker: str | Callable[..., Any] | None = None
    weighted: bool | None = None

    def __post_init__(self) -> None:
        l1 = 1 if self.l1 is None else self.l1
        l2 = l1 + 1 if self.l2 is None else self.l2
        AimConfig(1.0 if self.ratio is None else self.ratio, l1, l2, self.ranker or "pagerank", self.floor or 0.0)

    def allow(self, config: AimConfig) -> bool:
        pinned = {knob: value for knob, value in vars(self).items() if value is not None}
        if config.l1 is None:
            pinned.pop("ranker", None)
        if config.ratio >= WEIGHTED_BELOW:
            pinned.pop("weighted", None)
        return all(getattr(config, knob) == value for knob, value in pinned.items())

    def weighs(self, ratio: float) -> bool:
        """Size weights cost nothing, so the search uses them. Pinning a ratio or a ranker gives the paper's merge."""
        by_default = self.ratio is None and self.ranker is None
        return ratio < WEIGHTED_BELOW and (by_default if self.weighted is None else self.weighted)


@dataclass(frozen=True)
class Candidate:
    config: AimConfig
    cost: float
    """On the budget's axis."""
    tier: int
    """Its band of cost. Tier 0 ends at the budget, and each further one is cheaper."""
    profile: tuple[float, ...]
    """The share of the unreduced visual tokens that each layer gets."""
    label: str | None = None
    sees_more: bool = False
    """It has more frames than the unreduced model."""


def build_space(costing: Costing, budget: Budget, pins: Pins, other_views: bool) -> list[Candidate]:
    views = [stored.view for stored in costing.views]
    layers, prunes = costing.shape.layers, costing.deployment.eager
    floors = FLOORS if budget.ms or budget.ttft_ms else ()
    searched = [c for view in views[: None if other_views else 1] for c in _grid(view, layers, pins, prunes, floors)]
    if other_views:
        searched += filter(pins.allow, views[1:])
    return thin_out(costing, budget, searched, _alternatives(views, layers, pins, prunes))


def thin_out(
    costing: Costing, budget: Budget, searched: Sequence[AimConfig], alternatives: dict[str, list[AimConfig]]
) -> list[Candidate]:
    """Of settings that differ only in how long they keep tokens, each tier needs only the one that keeps most."""
    labels = [None] * len(searched) + [label for label, configs in alternatives.items() for _ in configs]
    configs = [*searched, *(config for configs in alternatives.values() for config in configs), costing.unreduced]
    limits, costs = costing.limits(budget), costing.table(configs)
    load, axis, flops = strain(costs, limits), costs[budget.axis], costs["llm_tflops"]
    if load.min() > 1:
        closest = np.lexsort((flops, load))[0]
        raise nothing_fits(configs[closest], {key: costs[key][closest] for key in costs}, limits, "setting")
    # Reduction that costs more than it saves is of no use, unless it pays for more frames or meets another limit.
    counter = _Counter(costing)
    larger = {
        (view.frames, view.image_size) for view, frames in counter.frames.items() if sum(frames[-1]) > counter.whole
    }
    sees_more = np.array([(config.frames, config.image_size) in larger for config in configs])
    useful = (load <= 1) & ((axis < axis[-1]) | (load[-1] > 1) | sees_more)
    rows = np.flatnonzero(useful[:-1])
    if not len(rows):
        return []
    count = TIERS if budget.max_drop is None else MAX_DROP_TIERS
    tiers = (np.geomspace(axis[rows].max(), axis[rows].min(), count + 1)[1:-1, None] > axis).sum(axis=0)

    kept: dict[Any, int] = {}
    for row in rows[np.lexsort((flops[rows], axis[rows]))].tolist():
        config = configs[row]
        shape = (config.frames, config.image_size, config.l1, config.l1 and (config.ratio, config.floor, config.ranker))
        if not (labels[row] and sees_more[row]):
            kept[labels[row] or (tiers[row], shape)] = row
    candidates: dict[Any, Candidate] = {}
    for row in sorted(kept.values(), key=lambda row: (labels[row] is None, row)):
        counts, profile = counter.of(configs[row])
        candidates.setdefault(
            counts,
            Candidate(configs[row], float(axis[row]), int(tiers[row]), profile, labels[row], bool(sees_more[row])),
        )
    candidates.pop(counter.of(costing.unreduced)[0], None)
    return list(candidates.values())


def paper_schedule(layers: int) -> tuple[int, int]:
    """The paper's 14 and 22 of 28 layers, at another depth."""
    l1 = max(1, round(layers * 14 / 28))
    return l1, max(l1 + 1, round(layers * 22 / 28))


def _grid(view: AimConfig, layers: int, pins: Pins, prunes: bool, floors: Sequence[float]) -> Iterator[AimConfig]:
    def values(pin: Any, default: Sequence[Any]) -> Sequence[Any]:
        return default if pin is None else [pin]

    ratios = values(pins.ratio, FINE_RATIOS)
    yield from filter(pins.allow, (replace(view, ratio=ratio, weighted=pins.weighs(ratio)) for ratio in ratios))
    if not prunes:
        return
    # Few values of l1, because settings share the layers up to it.
    starts = sorted({min(2, layers), *(max(1, round(layers * eighth / 8)) for eighth in range(1, 8))})
    if pins.l2 is not None and pins.l2 <= starts[0]:
        starts = [1]
    for l1 in values(pins.l1, starts):
        ends = [*range(l1 + 1, layers + 2, -(-layers // 32)), *(round(layers * late) for late in (1.2, 1.5, 2, 3))]
        for l2 in (end for end in values(pins.l2, ends) if end > l1):
            for ratio in values(pins.ratio, RATIOS):
                for floor in values(pins.floor, [0.0, *floors] if l2 == l1 + 1 else [0.0]):
                    for ranker in values(pins.ranker, RANKERS):
                        yield AimConfig(ratio, l1, l2, ranker, floor, view.frames, view.image_size, pins.weighs(ratio))


def _alternatives(views: list[AimConfig], layers: int, pins: Pins, prunes: bool) -> dict[str, list[AimConfig]]:
    """What a user would try without a search. Of each list, the costliest that fits is run."""
    unreduced = views[0]
    l1, l2 = paper_schedule(layers) if prunes else (None, None)
    paper = [replace(unreduced, ratio=ratio, l1=l1, l2=l2) for ratio in FINE_RATIOS]
    alternatives = {
        "paper's default": [config for config in paper if config.ratio == 0.25],
        "paper's schedule": paper if prunes else [],
        "merging alone": [replace(unreduced, ratio=ratio) for ratio in FINE_RATIOS[1:]],
        "fewer frames": [view for view in views[1:] if view.image_size == unreduced.image_size],
        "smaller image": [view for view in views[1:] if view.image_size != unreduced.image_size],
    }
    return {label: list(filter(pins.allow, configs)) for label, configs in alternatives.items()}


class _Counter:
    """Per-layer token counts. Two settings with the same counts on every request, ranked alike, are one."""

    def __init__(self, costing: Costing) -> None:
        self.layers = costing.shape.layers
        self.frames = {
            stored.view: sorted({request.frames for request in stored.requests}, key=sum) for stored in costing.views
        }
        self.whole = sum(self.frames[costing.unreduced][-1])
        self._merged: dict[tuple[AimConfig, float], list[int]] = {}

    def of(self, config: AimConfig) -> tuple[Any, tuple[float, ...]]:
        view = config.view
        if (view, config.ratio) not in self._merged:
            totals = [sum(merged_count(size, config.ratio) for size in frames) for frames in self.frames[view]]
            self._merged[view, config.ratio] = totals
        merged = self._merged[view, config.ratio]
        counts = tuple(config.tokens_per_layer(max(merged), self.layers))
        is_ranked = any(0 < count < counts[0] for count in counts)
        key = (view, tuple(merged), config.weighted, counts, is_ranked and config.ranker)
        return key, tuple(count / self.whole for count in counts)
