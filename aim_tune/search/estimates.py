"""From the search's loss to an estimated score, on a curve that follows what was measured."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.isotonic import IsotonicRegression

_UNREDUCED_WEIGHT = 1e9


class Observation(NamedTuple):
    loss: float
    score: float
    items: int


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
