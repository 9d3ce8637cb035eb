"""What the search's items say about settings that have seen different numbers of them."""

from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import NamedTuple, TypeVar

import numpy as np
from sklearn.isotonic import isotonic_regression

from aim_tune.evaluate.outcomes import Floats

Key = TypeVar("Key")

_NEIGHBOURS = 3
_TIE_BREAK = 1e-6


class Mean(NamedTuple):
    value: float
    error: float

    def chance_under(self, limit: float) -> float:
        return NormalDist(self.value, self.error).cdf(limit)


def mean_of(values: Floats, unseen: float) -> Mean:
    """With its standard error. A few equal values prove little, so one more is imagined that is off by `unseen`."""
    squares = np.square(values - values.mean()).sum() + unseen**2
    return Mean(float(values.mean()), float(np.sqrt(squares) / len(values)))


def comparable_losses(losses: Mapping[Key, Floats]) -> dict[Key, float]:
    """Each setting's mean loss as if it had seen all the items, from its losses on the first ones.

    Were those items easy, a setting that stopped early would look better than those that beat it. So its loss changes
    as much as that of the settings which were nearest to it on those items, and went on.
    """
    final: dict[Key, float] = {}
    for seen in sorted({len(each) for each in losses.values()}, reverse=True):
        went_on = list(final)
        then = np.array([losses[key][:seen].mean() for key in went_on])
        rises = np.array([final[key] for key in went_on]) - then
        for key in (key for key, each in losses.items() if len(each) == seen):
            own = float(losses[key].mean())
            nearest = np.argsort(np.abs(then - own), kind="stable")[:_NEIGHBOURS]
            final[key] = own + float(rises[nearest].mean()) if went_on else own
    return final


def rising(losses: Sequence[float], items: Sequence[int]) -> list[float]:
    """The nearest losses that rise from first to last. Neighbours that disagree share their mean, by their `items`."""
    pooled = isotonic_regression(losses, sample_weight=items)
    return (pooled + _TIE_BREAK * np.arange(len(pooled))).tolist()
