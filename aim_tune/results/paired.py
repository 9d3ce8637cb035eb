"""Split a slice into search items and a holdout, and put confidence intervals on a change in score.

The changes are paired: each is one item's score under a setting, less its score under the unreduced model. Questions
about the same image or video are not independent, so they form a *group*, and the statistics count groups.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from aim_tune.results.result import Interval
from analytic.errors import InputError

if TYPE_CHECKING:
    from aim_tune.data import Item

NEAR_CHANCE_POINTS = 10.0
_ENOUGH_SEARCH_ITEMS, _MOST_SEARCH_ITEMS = 48, 256
_DRAWS = 20_000
_MOST_WEIGHTS = 2**22


def groups_of(items: Sequence["Item"]) -> NDArray[np.int64]:
    """Each item's group number. Items that share an image or overlap in a video are joined, also through others."""
    from scipy.cluster.hierarchy import DisjointSet

    parts = defaultdict(list)
    for place, item in enumerate(items):
        for media in item.media:
            file = media.file_digest if media.kind == "video" else media.digest
            parts[file].append((*(media.span or (0.0, math.inf)), place))
    joined = DisjointSet(range(len(items)))
    for spans in parts.values():
        reached, last = -math.inf, 0
        for start, end, place in sorted(spans):
            if start <= reached:
                joined.merge(place, last)
            reached, last = max(reached, end), place
    numbers: dict[int, int] = {}
    return np.array([numbers.setdefault(joined[place], len(numbers)) for place in range(len(items))])


def search_items(items: int) -> float:
    """How many of a slice's items the search gets: half of a small slice, and a quarter of a large one, up to a limit.

    The search compares token probabilities, which need few items. The holdout's interval narrows with every item.
    """
    return min(items / 2, max(_ENOUGH_SEARCH_ITEMS, items / 4), _MOST_SEARCH_ITEMS)


def slice_with_holdout(held_out: int) -> int:
    """The size of the smallest slice that leaves so many items for the holdout."""
    sizes = range(held_out, 2 * held_out + 1)
    return sizes[bisect_left(sizes, held_out, key=lambda size: math.floor(size - search_items(size)))]


def split(items: Sequence["Item"], seed: int) -> tuple[list[int], list[int]]:
    """The indices of the search's items, and those of the holdout, which the search never sees.

    Both are in a seeded order in which the questions about one image or video stay together.
    """
    groups = groups_of(items)
    if groups.max() < 1:
        raise InputError(
            "A search needs at least two different images or videos, to search on one and confirm on the other. "
            "Give more items, or score one setting with `aim-tune eval`."
        )
    turn = np.random.default_rng(seed).permutation(groups.max() + 1)[groups]
    order, ends = np.argsort(turn, kind="stable").tolist(), np.bincount(turn).cumsum()[:-1]
    cut = ends[np.abs(ends - search_items(len(items))).argmin()]
    return order[:cut], order[cut:]


def paired_interval(changes: ArrayLike, groups: ArrayLike) -> Interval:
    """The mean of `changes` (each from −1 to 1) in points, with a cluster-robust 95% interval.

    One imagined gain and one imagined loss are added, as in Bonett and Price's interval for paired proportions.
    Without them, a small slice on which no answer happened to change would claim certainty.
    """
    from scipy.special import stdtrit

    values, index = np.asarray(changes, float), np.unique(np.asarray(groups), return_inverse=True)[1]
    count, clusters = len(values), index.max() + 1
    bound = 100 * lower_bound(np.bincount(index, values), np.bincount(index))
    if clusters < 2:
        return Interval(100 * values.mean(), -100.0, 100.0, bound)
    centre = values.sum() / (count + 2)
    spread = np.square(np.bincount(index, values - centre)).sum() * clusters / (clusters - 1) + 2
    half = stdtrit(clusters - 1, 0.975) * math.sqrt(spread) / (count + 2)
    mean, low, high = (100 * float(each) for each in (values.mean(), max(-1, centre - half), min(1, centre + half)))
    return Interval(mean, low, high, bound)


def lower_bound(sums: NDArray[np.number], sizes: NDArray[np.integer]) -> float:
    """A one-sided 95% bound on the mean change, from each group's sum of changes and its number of items.

    This is Gaffke's bound. One imagined group is added, in which every answer is lost. The groups are given uniformly
    random weights many times, and the bound is the 5th percentile of the weighted mean. If each group is either wholly
    lost or unchanged, that equals Clopper and Pearson's exact bound.

    A normal approximation would be too optimistic when losses are rare, and they are rare for just those settings that
    come near to passing `max_drop`.
    """
    unseen = np.square(sizes).sum() / sizes.sum()  # the size of an average item's group
    kinds, repeats = np.unique(np.column_stack([[*sums, -unseen], [*sizes, unseen]]), axis=0, return_counts=True)
    # Identical groups share one random weight. With many different groups the mean varies less, so fewer draws do.
    draws = max(_DRAWS // 10, min(_DRAWS, _MOST_WEIGHTS // len(kinds)))
    change, items = (np.random.default_rng(0).standard_gamma(repeats, (draws, len(kinds))) @ kinds).T
    # The percentile is lowered by two standard errors of the simulation, so that its own noise errs on the safe side.
    return float(np.quantile(change / items, 0.05 - 2 * math.sqrt(0.05 * 0.95 / draws)))


def least_provable_drop(groups: ArrayLike) -> float:
    """The smallest `max_drop` that a holdout with these groups could prove, which it does if no answer changes."""
    sizes = np.unique(np.asarray(groups), return_counts=True)[1]
    return -100 * lower_bound(np.zeros(len(sizes)), sizes)


def items_to_prove(max_drop: float, change: Interval, items: int) -> int | None:
    """About how many held-out items would prove a loss of at most `max_drop`, given the `change` seen on `items`.

    None if the measured loss is already `max_drop` or more, because more items would then not help.
    """
    room, margin = max_drop + change.value, change.worst_drop + change.value
    if room <= 0:
        return None
    # The margin has a part for the spread of the changes, which falls as 1 / √n and is read off the interval. The rest
    # is for losses too rare to have shown, and falls as 1 / n.
    squares = max(0.0, ((change.high - change.low) / 200 * (items + 2) / 2) ** 2 - 2)
    spread = min(margin, 100 * 1.645 * math.sqrt(squares) / items)
    rare = margin - spread
    growth = ((spread + math.sqrt(spread**2 + 4 * room * rare)) / (2 * room)) ** 2
    return math.ceil(items * growth)


def is_near_chance(accuracy: float | None, chance: float | None) -> bool:
    """Whether too few answers are right, beyond guessing, for accuracy to tell settings apart."""
    return accuracy is not None and chance is not None and accuracy - chance < NEAR_CHANCE_POINTS
