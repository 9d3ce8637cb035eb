"""From the search's loss to an estimated score, on a curve that follows what was measured."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.isotonic import IsotonicRegression

from aim_tune.results.result import Point, Scores

_UNREDUCED_WEIGHT = 1e9


class Observation(NamedTuple):
    loss: float
    score: float
    items: int


def with_estimates(trials: list[Point]) -> list[Point]:
    estimates = zip(trials, _estimates(trials, "accuracy"), _estimates(trials, "agreement"), strict=True)
    return [replace(point, estimate=Scores(accuracy, agreement)) for point, accuracy, agreement in estimates]


def _estimates(trials: list[Point], measure: str) -> Sequence[float | None]:
    unreduced, *reduced = trials
    if (whole := getattr(unreduced.holdout, measure)) is None:
        return [None] * len(trials)
    searched, held_out = [], []
    for point in reduced:
        if point.search and (own := getattr(point.search, measure)) is not None:
            share = own / (getattr(unreduced.search, measure) or 100)
            searched.append(Observation(point.loss, share, point.search.items))
        if point.holdout and (own := getattr(point.holdout, measure)) is not None:
            held_out.append(Observation(point.loss, own, point.holdout.items))
    return estimate_scores([point.loss for point in trials], whole, searched, held_out)


def estimate_scores(
    losses: Sequence[float], unreduced: float, searched: Sequence[Observation], held_out: Sequence[Observation]
) -> list[float]:
    """Scores from 0 to 100 that never rise with the loss, and equal `unreduced` at a loss of 0.

    The holdout decides as far as it reaches. Past its worst setting, the curve goes on falling as the search's own
    scores do, which may be on any scale.
    """
    edge = max([0.0, *(each.loss for each in held_out)])
    measured, guide = _falling_curve(unreduced, held_out), _falling_curve(1.0, searched)
    at_edge = guide.predict([edge])[0]
    further = guide.predict(np.maximum(losses, edge)) / at_edge if at_edge > 0 else 1.0
    return np.clip(measured.predict(losses) * further, 0, 100).round(4).tolist()


def _falling_curve(unreduced: float, observations: Sequence[Observation]) -> IsotonicRegression:
    losses, scores, weights = np.array([(0.0, unreduced, _UNREDUCED_WEIGHT), *observations]).T
    return IsotonicRegression(increasing=False, out_of_bounds="clip").fit(losses, scores, weights)
