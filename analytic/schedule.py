"""How many visual tokens each layer receives. The cost model and the runtime both obey this file."""

from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from analytic.errors import InputError

Count = TypeVar("Count", int, NDArray[np.int64])

PAGERANK_ITERATIONS = 5
QUESTION_TOKENS = 32
"""The most text tokens whose attention the `question` ranker reads."""

# How much is worked on at a time. A CPU wants to stay in its cache, and a GPU wants few launches.
MERGE_ELEMENTS = {"cpu": 2**20, "gpu": 2**25}
RANK_ELEMENTS = {"cpu": 2**22, "gpu": 2**25}
RANK_ROWS = {"cpu": (16, 96), "gpu": (1, 2**25)}

MAX_LAYER = 10_000


@dataclass(frozen=True)
class Setting:
    """Merge each frame to `ratio`, then prune from all at layer `l1` down to the share `floor` at layer `l2`."""

    ratio: float = 1.0
    l1: int | None = None
    l2: int | None = None
    ranker: str = "pagerank"
    floor: float = 0.0

    def __post_init__(self) -> None:
        if not _is_a(self.ratio, Real) or not 0 < self.ratio <= 1:
            raise InputError(f"ratio must be in (0, 1], not {self.ratio!r}. For example, 0.25 keeps a quarter.")
        if not _is_a(self.floor, Real) or not 0 <= self.floor < 1:
            raise InputError(f"floor must be in [0, 1), not {self.floor!r}.")
        if self.l1 is None and self.l2 is None:
            if self.floor:
                raise InputError("floor is where pruning ends, so it needs l1 and l2.")
        elif self.l1 is None or self.l2 is None:
            raise InputError("Give both l1 and l2 to prune, or neither to merge only.")
        elif not (_is_a(self.l1, Integral) and _is_a(self.l2, Integral) and 1 <= self.l1 < self.l2 <= MAX_LAYER):
            raise InputError(
                f"l1 and l2 must be whole layer numbers with 1 <= l1 < l2 <= {MAX_LAYER}, "
                f"not l1={self.l1!r} and l2={self.l2!r}."
            )

    def tokens_per_layer(self, visual_tokens: int, layers: int) -> list[int]:
        """The visual tokens that layers 1 to `layers` receive, given `visual_tokens` after merging."""
        if self.l1 is None or self.l2 is None:
            return [visual_tokens] * layers
        last = share_of(visual_tokens, self.floor)
        counts: list[int] = layer_counts(visual_tokens, last, self.l1, self.l2, np.arange(1, layers + 1)).tolist()
        return counts


def share_of(tokens: Count, share: float) -> Count:
    """floor(tokens × share) in exact arithmetic: 0.29 of 100 is 29, where floats give 28."""
    fraction = _exact(share)
    return tokens * fraction.numerator // fraction.denominator


def merged_count(tokens: int, ratio: float) -> int:
    """The tokens that a frame of `tokens` keeps after merging."""
    return max(1, share_of(tokens, ratio))


def layer_counts(first: Any, last: Any, l1: Any, l2: Any, layer: Any) -> NDArray[np.int64]:
    """The count at `layer` on a line from `first` at `l1` to `last` at `l2`. Integers or arrays that broadcast."""
    return last + (first - last) * np.clip(l2 - layer, 0, l2 - l1) // (l2 - l1)


def rank_rows(row_elements: Any, kind: str) -> Any:
    """The rows of attention that PageRank builds at a time, when each holds `row_elements` over batch and heads."""
    return np.clip(RANK_ELEMENTS[kind] // row_elements, *RANK_ROWS[kind])


@lru_cache(maxsize=4096)
def _exact(share: float) -> Fraction:
    return Fraction(float(share)).limit_denominator(1_000_000)


def _is_a(value: object, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)
