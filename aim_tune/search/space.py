"""The settings worth running. The whole space is costed first, and only what fits and differs is kept."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from aim_tune.config import AimConfig
from aim_tune.results.budget import Budget, budget_used, nothing_fits
from aim_tune.results.costing import Costing
from analytic.steps.step import Scope, Values
from analytic.sweep import Sweep

TIERS = 5
MAX_DROP_TIERS = 8


@dataclass(frozen=True)
class Candidate:
    config: AimConfig
    cost: float
    """On the budget's axis."""
    tier: int
    """Its band of cost. Tier 0 ends at the budget, and each further one is cheaper."""
    label: str | None = None
    sees_more: bool = False
    """It has more frames than the unreduced model."""


def build_space(costing: Costing, budget: Budget, fixed: Values, search_inputs: bool) -> list[Candidate]:
    """`fixed` holds the pinned values. With `search_inputs`, other frames and image sizes are reduced as well."""
    unreduced, target = costing.unreduced, costing.deployment.target
    is_timed, times_encoder = bool(budget.ms or budget.ttft_ms), bool(budget.ttft_ms)
    scope = Scope(costing.shape, target, fixed, is_timed, costing.preprocessings, times_encoder)

    def allowed(base: AimConfig, changes: Iterable[Values]) -> list[AimConfig]:
        configs = (replace(base, **values) for values in changes)
        return [config for config in configs if config.agrees_with(fixed)]

    grid: list[Values] = [{}]
    baselines: dict[str, list[AimConfig]] = {}
    for step in reversed(unreduced.steps()):
        if target in step.targets:
            grid = [{**values, **later} for later in grid for values in step.search_values(scope, later)]
        baselines |= {label: allowed(unreduced, changes) for label, changes in step.baselines(scope).items()}
    bases = costing.preprocessings if search_inputs else [unreduced]
    return thin_out(costing, budget, [config for base in bases for config in allowed(base, grid)], baselines)


def thin_out(
    costing: Costing, budget: Budget, searched: Sequence[AimConfig], baselines: dict[str, list[AimConfig]]
) -> list[Candidate]:
    """Keep the costliest setting that fits from each baseline, and in each tier from each group of near relatives."""
    labels = [None] * len(searched) + [label for label, configs in baselines.items() for _ in configs]
    configs = [*searched, *(config for configs in baselines.values() for config in configs), costing.unreduced]
    limits, costs = costing.limits(budget), costing.table(configs)
    load, axis, flops = budget_used(costs, limits), costs[budget.axis], costs["llm_tflops"]
    if load.min() > 1:
        closest = np.lexsort((flops, load))[0]
        raise nothing_fits(configs[closest], {key: costs[key][closest] for key in costs}, limits, "setting")

    unreduced_tokens = np.empty(len(configs), int)
    for requests, places, _ in costing.by_preprocessing(configs):
        unreduced_tokens[places] = max(sum(request.frames) for request in requests)
    sees_more = unreduced_tokens > unreduced_tokens[-1]
    # Reduction that costs more than it saves is of no use, unless it pays for more frames or meets another limit.
    is_useful = (load <= 1) & ((axis < axis[-1]) | (load[-1] > 1) | sees_more)
    useful = np.flatnonzero(is_useful[:-1])
    if not len(useful):
        return []
    tier_count = TIERS if budget.max_drop is None else MAX_DROP_TIERS
    borders = np.geomspace(axis[useful].max(), axis[useful].min(), tier_count + 1)[1:-1]
    tiers = (borders[:, None] > axis).sum(axis=0)

    costliest: dict[Hashable, int] = {}
    for row in useful[np.lexsort((flops[useful], axis[useful]))].tolist():
        if labels[row] is None:
            costliest[tiers[row], _relatives(configs[row])] = row
        elif not sees_more[row]:
            costliest[labels[row]] = row
    rows = sorted(costliest.values(), key=lambda row: (labels[row] is None, row))

    effects = _effects(costing, [costing.unreduced, *(configs[row] for row in rows)])
    seen, candidates = {effects[costing.unreduced]}, []
    for row in rows:
        if (effect := effects[configs[row]]) not in seen:
            seen.add(effect)
            cost, tier = float(axis[row]), int(tiers[row])
            candidates.append(Candidate(configs[row], cost, tier, labels[row], bool(sees_more[row])))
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
