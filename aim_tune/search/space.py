"""The settings worth running. They are costed first, and only those that save something and differ are kept.

A setting has two parts. Its *encoding* (frames, image size and the encoder step) decides the encoder's features, which
are dear to compute. Its *reduction* (merging and pruning) acts on those features, and is cheap to try.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Self

import numpy as np

from aim_tune.config import AimConfig
from aim_tune.results.budget import LEAST_SPEEDUP, Budget, budget_used, nothing_fits
from aim_tune.results.costing import Costing
from analytic.steps.step import Scope, Stage, Step, Values
from analytic.sweep import CostColumns, Sweep

TIERS = 5
MAX_DROP_TIERS = 8
TIERS_ABOVE = 2
_LADDER_STEPS = 24


@dataclass(frozen=True)
class Candidate:
    config: AimConfig
    cost: float
    """The budget's objective."""
    tier: int
    """Its band of cost. Tier 0 ends at the budget, each further one is cheaper, and negative ones are over it."""
    label: str | None = None
    sees_more: bool = False
    """It has more frames than the unreduced model."""

    @property
    def fits(self) -> bool:
        return self.tier >= 0


@dataclass(frozen=True)
class Space:
    costing: Costing
    budget: Budget
    encodings: list[AimConfig]
    reductions: Sequence[Values]
    ladder: Sequence[Values]
    """A few of the reductions, from the mildest to the strongest. Each is the simplest at about its cost."""
    baselines: dict[str, list[AimConfig]]
    every_encoding: list[AimConfig]
    """Also those that cannot help to meet this budget."""

    @classmethod
    def of(cls, costing: Costing, budget: Budget, fixed: Values, search_inputs: bool) -> Self:
        """`fixed` holds the pinned values. With `search_inputs`, other frames and image sizes are reduced as well."""
        unreduced, target = costing.unreduced, costing.deployment.target
        is_whole = bool(budget.objective == "request_ms" or budget.ttft_ms)
        is_timed, times_encoder = is_whole or bool(budget.ms), is_whole or bool(budget.memory_gb)
        scope = Scope(costing.shape, target, fixed, is_timed, costing.preprocessings, times_encoder)

        def allowed(changes: Iterable[Values]) -> dict[AimConfig, Values]:
            configs = {replace(unreduced, **values): values for values in changes}
            return {config: values for config, values in configs.items() if config.agrees_with(fixed)}

        early = _grid(unreduced.steps(last=Stage.ENCODER), scope)
        bases = costing.preprocessings if search_inputs else [unreduced]
        encodings = [replace(base, **values) for base in bases for values in early]
        late = allowed({**early[0], **values} for values in _grid(unreduced.steps(Stage.PROMPT), scope))
        reductions = [{name: values[name] for name in values.keys() - early[0].keys()} for values in late.values()]
        ladder = [reductions[row] for row in _ladder(costing, list(late))]
        baselines = {
            label: list(allowed(changes))
            for step in reversed(unreduced.steps())
            for label, changes in step.baselines(scope).items()
        }
        timed = _grid(unreduced.steps(last=Stage.ENCODER), replace(scope, times_encoder=True))
        every_encoding = [replace(base, **values) for base in costing.preprocessings for values in timed]
        return cls(costing, budget, encodings, reductions, ladder, baselines, every_encoding)

    @cached_property
    def outline(self) -> list[AimConfig]:
        """Every encoding under every reduction of the ladder, in that order."""
        return self._on_the_ladder(self.encodings)

    @cached_property
    def outline_costs(self) -> CostColumns:
        return self.costing.table(self.outline)

    def least_request_ms(self) -> float:
        """Of any setting, whether or not this budget would search it."""
        return float(self.costing.table(self._on_the_ladder(self.every_encoding))["request_ms"].min())

    def check_budget(self) -> None:
        """Raise `NothingFits` unless some setting does."""
        alternatives = (config for configs in self.baselines.values() for config in configs)
        configs = [*self.outline, *alternatives, self.costing.unreduced]
        costs, limits = self.costing.table(configs), self.costing.limits(self.budget)
        if (load := budget_used(costs, limits)).min() > 1:
            closest = np.lexsort((costs["llm_tflops"], load))[0]
            own = {key: costs[key][closest] for key in costs}
            raise nothing_fits(self.costing.describe(configs[closest]), own, limits, "setting")

    def candidates(self, encodings: Sequence[AimConfig], tried: Sequence[AimConfig] = ()) -> list[Candidate]:
        """The reductions of `encodings`, the baselines, and the settings that were `tried` before."""
        searched = [config for encoding in encodings for config in self._reductions_of(encoding)]
        return thin_out(self.costing, self.budget, searched, self.baselines, tried)

    def _on_the_ladder(self, encodings: Sequence[AimConfig]) -> list[AimConfig]:
        return [replace(encoding, **values) for encoding in encodings for values in self.ladder]

    def _reductions_of(self, encoding: AimConfig) -> list[AimConfig]:
        """Without those that gain next to nothing on the encoding alone. Only luck could make one of them win."""
        configs = [replace(encoding, **values) for values in self.reductions]
        costs = self.costing.table([*configs, replace(encoding, **self.ladder[0])])
        fits, cost = budget_used(costs, self.costing.limits(self.budget)) <= 1, costs[self.budget.objective]
        gains = (cost * LEAST_SPEEDUP <= cost[-1]) | (fits > fits[-1])
        return [replace(encoding, **self.ladder[0]), *compress(configs, gains)]


def _grid(steps: Sequence[type[Step]], scope: Scope) -> list[Values]:
    grid: list[Values] = [{}]
    for step in reversed(steps):
        if scope.target in step.targets_for(scope.shape.model_type):
            grid = [{**values, **later} for later in grid for values in step.search_values(scope, later)]
    return grid


def _ladder(costing: Costing, configs: Sequence[AimConfig]) -> list[int]:
    """Places in `configs`: the simplest in each band of FLOPs, and the cheapest by each cost."""
    costs = costing.table(configs)
    flops = costs["llm_tflops"]
    bands = _bands(flops, flops.max(), flops.min(), _LADDER_STEPS)

    def simplicity(row: int) -> tuple[list[Stage], float]:
        return [step.stage for step in reversed(configs[row].steps_on())], -flops[row]

    simplest = {bands[row]: row for row in sorted(range(len(configs)), key=simplicity, reverse=True)}
    cheapest = (int(np.lexsort((flops, column))[0]) for column in costs.values())
    return sorted({*simplest.values(), *cheapest}, key=lambda row: (-flops[row], row))


def _bands(costs: np.ndarray, top: float, bottom: float, count: int) -> np.ndarray:
    """Each cost's band, from 0 at the `top` to `count` − 1 at the `bottom`, in steps of equal ratio."""
    return (np.geomspace(top, bottom, count + 1)[1:-1, None] > costs).sum(axis=0)


def sees_more(costing: Costing, configs: Sequence[AimConfig]) -> np.ndarray:
    """Whether each has more frames than the unreduced model."""
    tokens = np.empty(len(configs) + 1, int)
    for requests, places, _ in costing.by_preprocessing([*configs, costing.unreduced]):
        tokens[places] = max(sum(request.frames) for request in requests)
    return tokens[:-1] > tokens[-1]


def way_of(encoding: AimConfig, unreduced: AimConfig) -> Hashable:
    """What an encoding changes, whatever the amounts."""
    changes = sorted(set(encoding.key()) - set(unreduced.key()))
    return tuple((name, value if isinstance(value, str) else None) for name, value in changes)


def thin_out(
    costing: Costing,
    budget: Budget,
    searched: Sequence[AimConfig],
    baselines: dict[str, list[AimConfig]],
    tried: Sequence[AimConfig] = (),
) -> list[Candidate]:
    """Keep the costliest setting that fits from each baseline, and in each tier from each group of near relatives."""
    labels = [None] * len(searched) + [label for label, configs in baselines.items() for _ in configs]
    configs = [*searched, *(config for configs in baselines.values() for config in configs), *tried, costing.unreduced]
    limits, costs = costing.limits(budget), costing.table(configs)
    load, cost, flops = budget_used(costs, limits), costs[budget.objective], costs["llm_tflops"]
    has_more, tried_rows = sees_more(costing, configs), range(len(labels), len(configs) - 1)

    # Reduction that costs more than it saves is of no use, unless it pays for more frames or meets another limit.
    is_cheaper = cost * LEAST_SPEEDUP <= cost[-1]
    fits = (load <= 1) & (is_cheaper | (load[-1] > 1) | has_more)
    fits[tried_rows] = load[tried_rows] <= 1
    if not fits.any():
        return []
    top, tier_count = cost[fits].max(), TIERS if budget.max_drop is None else MAX_DROP_TIERS
    # The highest band over the budget would hold only settings that are hardly reduced.
    band_above = _bands(cost, max(top, cost[-1]), top, TIERS_ABOVE + 1)
    is_above = (load > 1) & is_cheaper & (band_above > 0) & (costs["memory_gb"] <= costing.deployment.device.memory_gb)
    tiers = np.where(fits, _bands(cost, top, cost[fits].min(), tier_count), np.maximum(band_above, 1) - TIERS_ABOVE - 1)

    costliest: dict[Hashable, int] = {}
    useful = np.flatnonzero((fits | is_above)[: len(labels)])
    for row in useful[np.lexsort((flops[useful], cost[useful]))].tolist():
        if labels[row] is None:
            costliest[tiers[row], _relatives(configs[row])] = row
        elif fits[row] and not has_more[row]:
            costliest[labels[row]] = row
    rows = sorted(costliest.values(), key=lambda row: (labels[row] is None, row))
    label_of = {configs[row]: labels[row] for row in reversed(rows) if labels[row]}

    effects = _effects(costing, [costing.unreduced, *tried, *(configs[row] for row in rows)])
    seen, candidates = {effects[costing.unreduced]}, []
    for row in [*tried_rows, *rows]:
        config = configs[row]
        if row in tried_rows or effects[config] not in seen:
            seen.add(effects[config])
            own = float(cost[row]), int(tiers[row]), label_of.get(config), bool(has_more[row])
            candidates.append(Candidate(config, *own))
    return candidates


def _relatives(config: AimConfig) -> Hashable:
    """What settings have in common when they differ only in the fine parameters of their last step."""
    steps = config.steps_on()
    return tuple(pair for pair in config.key() if not steps or pair[0] not in steps[-1].fine_parameters)


def _effects(costing: Costing, configs: Sequence[AimConfig]) -> dict[AimConfig, Hashable]:
    """Each layer's tokens on the longest request, and all else that tells a setting from another on this slice."""
    effects: dict[AimConfig, Hashable] = {}
    for requests, _, group in costing.by_preprocessing(configs):
        sweep = Sweep(costing.shape, group, costing.deployment)
        visual = np.stack([sweep.visual_tokens(frames) for frames in {request.frames for request in requests}])
        for config, own in zip(group, visual.transpose(2, 0, 1), strict=True):  # [requests, layers]
            counts = tuple(own[own[:, 0].argmax()].tolist())
            ignored = {
                name for step in config.steps() for name in (*step.count_parameters, *step.unused(config, counts))
            }
            others = tuple(pair for pair in config.key() if pair[0] not in ignored)
            effects[config] = counts, own[:, 0].tobytes(), others
    return effects
