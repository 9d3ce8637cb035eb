"""Merge the similar tokens of each frame before the LLM. The cost adds up the float32 work of `aim_tune.reduce`."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Annotated

import numpy as np

from analytic.kernels import Amount, Work, float32_matmul, passes
from analytic.parameter import SHARE, Parameter
from analytic.steps.step import Counts, Scope, Stage, Step, StepCost, Tally, Values, distinct, exact, percent
from analytic.ward import PROMPT_PACE, ward_bytes, ward_work

MERGES = ("bipartite", "ward")
MERGE_ELEMENTS = {"cpu": 2**20, "gpu": 2**25}
"""How much is merged at a time. A CPU wants to stay in its cache, and a GPU wants few launches."""
RATIOS = (1.0, 0.875, 0.75, 0.625, 0.5, 0.375, 0.25, 0.1875, 0.125, 0.0625, 0.03125, 0.015625)
FINE_RATIOS = tuple(n / 64 for n in range(64, 0, -1))
"""For the settings in which the ratio alone decides the cost."""
_WEIGHTED_BELOW = 0.5
"""From here up there is one round of merging, in which all sizes are equal."""
_PROMPT_CALLS = 40
"""Finding the frames, and renumbering, gathering and restoring the prompt, with the copies to and from the host."""
_CHUNK_CALLS = 5
"""Gathering some frames, and putting their survivors in place."""
_BIPARTITE_CALLS, _ROUND_CALLS, _CHOOSING_CALLS = 3, 11, 10


def merged_count(tokens: int, ratio: float) -> int:
    """The tokens that a frame of `tokens` keeps after merging."""
    numerator, denominator = exact(ratio)
    return max(1, tokens * numerator // denominator)


def runs_at_a_time(values: int, kind: str) -> int:
    """How many frames or windows of `values` numbers are merged together, which bounds their float32 copies."""
    return max(1, MERGE_ELEMENTS[kind] // values)


@dataclass
class MergingCost(StepCost):
    def __post_init__(self) -> None:
        self.ratios, self.ratio_of = distinct([setting.ratio for setting in self.settings])
        self.is_ward = np.array([setting.merge == "ward" and setting.ratio < 1 for setting in self.settings])
        self.ward_places = set(self.ratio_of[self.is_ward].tolist())
        # The prompt goes through merging whenever it is shortened, even at ratio 1.
        self.runs = np.array([setting.shortens_prompt for setting in self.settings])
        self.width = self.shape.decoder.hidden * (1 + (self.shape.tower.deepstack if self.shape.tower else 0))
        self.work = lru_cache(maxsize=1)(self._work)
        self.ward = cache(self._ward)

    def tokens_left(self, frames: tuple[int, ...], visual: Counts) -> Counts:
        sizes = Counter(frames).items()
        merged = [sum(count * merged_count(size, ratio) for size, count in sizes) for ratio in self.ratios]
        return np.broadcast_to(np.array(merged, np.int64)[self.ratio_of], visual.shape)

    def add_to(self, tally: Tally) -> None:
        frames, deployment = tally.request.frames, self.deployment
        tally.merging += self.work(frames)
        # The features side by side, and the float32 copies of the frames that are being merged.
        values, largest = sum(frames) * self.width, max(frames, default=0) * self.width
        at_a_time = max(MERGE_ELEMENTS[deployment.device.kind] / deployment.batch_size, largest)
        copied, size = min(at_a_time, values), max(frames, default=1)
        copies = np.where(self.is_ward, copied / (size * self.width) * ward_bytes(size, self.width), 16 * copied)
        tally.merging_bytes += (4.0 * values + copies) * self.runs

    def _work(self, frames: tuple[int, ...]) -> Work:
        """Frames of one size are merged together."""
        device, width = self.deployment.device, self.width
        work = passes(device, 0, _PROMPT_CALLS) * np.full(len(self.ratios), bool(frames))
        bipartite = ward = work * 0
        for size, count in Counter(frames).items():
            count *= self.deployment.batch_size
            chunks = math.ceil(count / runs_at_a_time(size * width, device.kind))
            keep = np.array([merged_count(size, ratio) for ratio in self.ratios])
            work += passes(device, 4.0 * count * width * keep, 1)
            work += passes(device, 1.0 * count * width * (12 * size + 32 * keep), _CHUNK_CALLS * chunks) * (keep < size)
            bipartite += self._bipartite(count, size, keep, chunks)
            ward += self.ward(count, size, chunks)
        shared, bipartite, ward = (each.take(self.ratio_of) for each in (work, bipartite, ward))
        return (shared + bipartite * ~self.is_ward + ward * self.is_ward) * self.runs

    def _bipartite(self, count: int, size: int, keep: Amount, chunks: int) -> Work:
        """Rounds that at most halve the frames."""
        device, hidden, width = self.deployment.device, self.shape.decoder.hidden, self.width
        work, tokens = passes(device, 0, _BIPARTITE_CALLS * chunks) * (keep < size), np.full_like(keep, size)
        while (running := tokens > keep).any():
            removed = np.minimum(tokens // 2, tokens - keep)
            partial = removed < tokens - tokens // 2
            values, pairs = 1.0 * count * tokens * width, count * tokens**2 / 4
            calls = (_ROUND_CALLS + _CHOOSING_CALLS * partial) * chunks
            one_round = float32_matmul(device, 2 * pairs * (hidden + width), 10 * values + 8 * pairs, 0)
            one_round += passes(device, (10 + 20 * partial) * values + 20 * pairs, calls)
            work += one_round * running
            tokens = tokens - removed
        return work

    def _ward(self, count: int, size: int, chunks: int) -> Work:
        """For each ratio that a setting merges to in this way."""
        device, widths = self.deployment.device, (self.shape.decoder.hidden, self.width)
        works = [Work()] * len(self.ratios)
        for place in self.ward_places:
            keep = merged_count(size, self.ratios[place])
            works[place] = ward_work(device, count, size, keep, *widths, PROMPT_PACE, chunks)
        return Work.stack(works)


@dataclass(frozen=True)
class Merging(Step):
    ratio: Annotated[float, Parameter("Share of each frame's tokens that merging keeps.", *SHARE)] = 1.0
    weighted: Annotated[bool, Parameter("Merge with size weights, unlike the paper.")] = False
    merge: Annotated[str, Parameter("How tokens are merged. The paper's is bipartite.", choices=MERGES)] = "bipartite"

    stage = Stage.PROMPT
    action = "merge tokens"
    targets = ("transformers", "vllm")
    cost = MergingCost
    count_parameters = ("ratio",)
    fine_parameters = ("ratio", "weighted", "merge")

    def is_on(self) -> bool:
        return self.ratio < 1

    def words(self) -> list[str]:
        if self.merge == "ward" and self.ratio < 1:
            return [f"ratio {self.ratio:g} ward"]
        return [f"ratio {self.ratio:g} weighted" if self.weighted else f"ratio {self.ratio:g}"]

    def plain_words(self, layers: int) -> list[str]:
        how = " (Ward)" if self.merge == "ward" else " (weighted)" if self.weighted else ""
        return [f"tokens merged to {percent(self.ratio)}{how}"]

    def merged_count(self, tokens: int) -> int:
        return merged_count(tokens, self.ratio)

    def unused(self, counts: Sequence[int] | None = None) -> tuple[str, ...]:
        if self.ratio == 1:
            return ("weighted", "merge")
        return ("weighted",) if self.ratio >= _WEIGHTED_BELOW or self.merge == "ward" else ()

    @staticmethod
    def search_values(scope: Scope, later: Values) -> list[Values]:
        # Ward's merge loses least, and then size weights. Pinning a ratio or a ranker gives the paper's merge.
        is_free = not scope.fixed.keys() & {"ratio", "ranker", "weighted"}
        ratios = scope.options("ratio", RATIOS if later else FINE_RATIOS)
        if scope.fixed.get("merge", "ward" if is_free else "bipartite") == "ward":
            return [{"ratio": ratio, "merge": "ward"} if ratio < 1 else {} for ratio in ratios]
        weighted = scope.fixed.get("weighted", is_free)
        return [{"ratio": ratio, "weighted": weighted and ratio < _WEIGHTED_BELOW} for ratio in ratios]

    @staticmethod
    def baselines(scope: Scope) -> dict[str, list[Values]]:
        return {"merging alone": [{"ratio": ratio} for ratio in FINE_RATIOS[1:]]}
