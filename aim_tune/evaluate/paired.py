"""Statistics on paired items. Questions about one image or video are not independent, so they count as a group."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from aim_tune.search.result import Interval

if TYPE_CHECKING:
    from aim_tune.data import Item

NEAR_CHANCE_POINTS = 10.0


def groups_of(items: Sequence["Item"]) -> NDArray[np.int64]:
    """A number for each item, shared by the items that any chain of common media joins."""
    from scipy.cluster.hierarchy import DisjointSet

    joined = DisjointSet(range(len(items)))
    first: dict[str, int] = {}
    for place, item in enumerate(items):
        for media in item.media:
            joined.merge(place, first.setdefault(media.digest, place))
    numbers: dict[int, int] = {}
    return np.array([numbers.setdefault(joined[place], len(numbers)) for place in range(len(items))])


def paired_interval(changes: ArrayLike, groups: ArrayLike) -> Interval:
    """The mean of `changes` (each from −1 to 1) in points, with a cluster-robust 95% interval.

    One imagined gain and one imagined loss are added, as in Bonett and Price's interval for paired proportions.
    Without them, a small slice on which no answer happened to change would claim certainty.
    """
    from scipy.special import stdtrit

    values, index = np.asarray(changes, float), np.unique(np.asarray(groups), return_inverse=True)[1]
    count, clusters = len(values), index.max() + 1
    if clusters < 2:
        return Interval(100 * values.mean(), -100.0, 100.0)
    centre = values.sum() / (count + 2)
    spread = np.square(np.bincount(index, values - centre)).sum() * clusters / (clusters - 1) + 2
    half = stdtrit(clusters - 1, 0.975) * math.sqrt(spread) / (count + 2)
    return Interval(*(100 * float(each) for each in (values.mean(), max(-1, centre - half), min(1, centre + half))))


def items_for(half_width: float, interval: Interval, items: int) -> int:
    """About how many such items give an interval of ± `half_width` points."""
    # Undo `paired_interval` to get one item's variance, then solve (z / n)² × (n × variance + 2) = half_width².
    z, wanted = 1.96, half_width / 100
    variance = max(0.0, ((interval.high - interval.low) / 200 * (items + 2) / z) ** 2 - 2) / items
    linear = z**2 * variance / wanted**2
    return math.ceil((linear + math.sqrt(linear**2 + 8 * z**2 / wanted**2)) / 2)


def is_near_chance(accuracy: float | None, chance: float | None) -> bool:
    """Whether too few answers are right, beyond guessing, for accuracy to tell settings apart."""
    return accuracy is not None and chance is not None and accuracy - chance < NEAR_CHANCE_POINTS
