"""Which untried settings to run next: Optuna's TPE, and then a surrogate's best guesses."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import DotProduct, Matern

from aim_tune.search.space import Candidate

_DEPTHS = 6


def parameters(candidate: Candidate) -> dict[str, Any]:
    """A setting as an Optuna trial, from the coarsest knob to the finest. Merging alone prunes after the last layer."""
    config, layers = candidate.config.to_dict(), len(candidate.profile)
    view = ", ".join(f"{knob} {config[knob]}" for knob in ("frames", "image_size") if config[knob]) or "default"
    return {
        "input": view,
        "ranker": config["ranker"],
        "ratio": config["ratio"],
        "l1": config["l1"] or layers,
        "l2": config["l2"] or layers + 1,
        "floor": config["floor"],
    }


def distributions(space: Sequence[Candidate]) -> dict[str, BaseDistribution]:
    def spanning(values: list[Any]) -> BaseDistribution:
        if isinstance(values[0], str):
            return CategoricalDistribution(sorted(set(values)))
        return (IntDistribution if isinstance(values[0], int) else FloatDistribution)(min(values), max(values))

    rows = [parameters(candidate) for candidate in space]
    return {knob: spanning([row[knob] for row in rows]) for knob in rows[0]}


def by_optuna(
    space: Sequence[Candidate], losses: Mapping[Candidate, float], tiers: Sequence[int], seed: int
) -> list[Candidate]:
    """One proposal for each of `tiers`, moved to the nearest untried setting there, so none is wasted."""
    ranges = distributions(space)
    study = optuna.create_study(directions=["minimize"] * 2, sampler=optuna.samplers.TPESampler(seed=seed))
    for candidate, loss in losses.items():
        study.add_trial(
            optuna.trial.create_trial(params=parameters(candidate), distributions=ranges, values=[candidate.cost, loss])
        )
    untried = {candidate: parameters(candidate) for candidate in space if candidate not in losses}
    proposals = []
    for tier in tiers[: len(untried)]:
        near = [candidate for candidate in untried if candidate.tier == tier] or list(untried)
        asked = study.ask(ranges).params
        for knob in ranges:
            wanted = asked[knob]
            gaps = [
                untried[c][knob] != wanted if isinstance(wanted, str) else abs(untried[c][knob] - wanted) for c in near
            ]
            near = [near[place] for place in np.flatnonzero(np.array(gaps) == min(gaps))]
        proposals.append(near[0])
        del untried[near[0]]
    return proposals


def by_surrogate(
    space: Sequence[Candidate], losses: Mapping[Candidate, float], tiers: Sequence[int]
) -> list[Candidate]:
    """For each of `tiers`, the untried setting with the lowest hopeful loss under a Gaussian process."""
    untried = [candidate for candidate in space if candidate not in losses]
    if not untried:
        return []
    process = GaussianProcessRegressor(
        Matern(1.5, nu=2.5) + 0.3 * DotProduct(), alpha=0.05, optimizer=None, normalize_y=True
    )
    process.fit([_features(candidate) for candidate in losses], list(losses.values()))
    mean, doubt = process.predict([_features(candidate) for candidate in untried], return_std=True)
    ranked = [untried[place] for place in np.argsort(mean - doubt / 2, kind="stable")]
    proposals = []
    for tier in tiers[: len(untried)]:
        proposals.append(next((candidate for candidate in ranked if candidate.tier == tier), ranked[0]))
        ranked.remove(proposals[-1])
    return proposals


def _features(candidate: Candidate) -> list[float]:
    """What a setting does to the tokens, which predicts its loss better than its knobs do."""
    config, profile = candidate.config, np.array(candidate.profile)
    kept = [part.mean() for part in np.array_split(profile / profile[0], min(_DEPTHS, len(profile)))]
    by_question = (config.ranker == "question") * (1 - float(np.mean(kept)))
    seen = math.log(profile[0] / config.ratio)
    return [*kept, 2 * math.sqrt(config.ratio), 2 * by_question, seen, math.log(config.frames or 1) / 2]
