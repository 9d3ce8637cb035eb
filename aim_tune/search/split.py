"""Divide a slice between the search and a holdout that the search never sees."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from aim_tune.results.paired import MOST_SEARCH_ITEMS, groups_of
from analytic.errors import InputError

if TYPE_CHECKING:
    from aim_tune.data import Item


@dataclass(frozen=True)
class Split:
    """Places in the slice, in a seeded order in which the questions about one image or video stay together."""

    search: list[int]
    holdout: list[int]


def split(items: Sequence["Item"], seed: int) -> Split:
    groups = groups_of(items)
    if groups.max() < 1:
        raise InputError(
            "A search needs at least two different images or videos, to search on one and confirm on the other. "
            "Give more items, or score one setting with `aim-tune eval`."
        )
    turn = np.random.default_rng(seed).permutation(groups.max() + 1)[groups]
    order, ends = np.argsort(turn, kind="stable").tolist(), np.bincount(turn).cumsum()[:-1]
    cut = ends[np.abs(ends - min(len(items) / 2, MOST_SEARCH_ITEMS)).argmin()]
    return Split(order[:cut], order[cut:])
