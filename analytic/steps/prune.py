"""Drop the worst-ranked visual tokens between layers. The cost adds up the float32 work of `aim_tune.reduce`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product
from typing import Annotated, Any

import numpy as np

from analytic.deployment import Deployment
from analytic.errors import InputError
from analytic.families.decoders import SHARED_KV_REFUSAL
from analytic.kernels import Amount, Work, diagonal_blocks, float32_matmul, passes
from analytic.parameter import Parameter
from analytic.shapes import MAX_LAYER, Decoder, ModelShape
from analytic.steps.merge import FINE_RATIOS
from analytic.steps.step import Counts, Scope, Stage, Step, StepCost, Tally, Values, distinct, exact, percent

RANKER_NAMES = ("pagerank", "question", "last-token", "random")
CUSTOM_RANKER = "custom"
PAGERANK_ITERATIONS = 5
QUESTION_TOKENS = 32
"""The most text tokens whose attention the `question` ranker reads."""
RANK_ELEMENTS = {"cpu": 2**22, "gpu": 2**25}
RANK_ROWS = {"cpu": (16, 96), "gpu": (1, 2**25)}
_CUT_CALLS = 22
"""Choosing the best tokens, and gathering their roles, states and positions."""
_RANDOM_CALLS, _QUESTION_CALLS = 16, 19
_PAGERANK_CALLS, _BLOCK_CALLS = 9, 16
_FLOORS = (0.0, 0.25, 0.5)
"""For one cut and then a flat schedule. That loses to a slope at equal FLOPs, but it ranks once, which saves time."""
_LAYER = (f"a whole layer number from 1 to {MAX_LAYER}", lambda layer: 1 <= layer <= MAX_LAYER)


def _layer_counts(first: Any, last: Any, l1: Any, l2: Any, layer: Any) -> Counts:
    """The count at `layer` on a line from `first` at `l1` to `last` at `l2`. Integers or arrays that broadcast."""
    return last + (first - last) * np.clip(l2 - layer, 0, l2 - l1) // (l2 - l1)


@dataclass
class PruningCost(StepCost):
    def __post_init__(self) -> None:
        if self.shape.decoder.shared_kv and any(setting.prunes for setting in self.settings):
            raise InputError(SHARED_KV_REFUSAL)
        # A setting that does not prune is one whose pruning starts after the last layer.
        self.l1 = np.array([setting.l1 or self.shape.layers for setting in self.settings])
        self.l2 = np.array([setting.l2 or self.shape.layers + 1 for setting in self.settings])
        self.numerator, self.denominator = np.array([exact(setting.floor) for setting in self.settings]).T
        self.rankers, self.ranker_of = distinct([setting.ranker for setting in self.settings])

    def tokens_left(self, frames: tuple[int, ...], visual: Counts) -> Counts:
        last = visual[0] * self.numerator // self.denominator
        return _layer_counts(visual[0], last, self.l1, self.l2, np.arange(1, len(visual) + 1)[:, None])

    def add_to(self, tally: Tally) -> None:
        decoder, visual, text = self.shape.decoder, tally.visual, tally.request.text_tokens
        ranks = (visual[1:] < visual[:-1]) & (visual[1:] > 0)
        own, reusing = self.ranker_of * (self.most_tokens + 1), len(self.rankers) * (self.most_tokens + 1)
        for layer, kind in enumerate(decoder.kinds()[:-1]):
            # Linear attention has no scores: such a layer drops tokens by an earlier layer's, and does not rank.
            table_start = own if kind.attends else reusing
            tally.ranking_ms += self._rank_ms.take(table_start + text + visual[layer]) * ranks[layer]
        # The most that any ranker holds: q and k in float32, and three blocks of scores.
        tokens, vectors = visual[0] + text, 2 * decoder.head_dim * (decoder.heads + 2 * decoder.kv_heads)
        rows = np.maximum(_pagerank_rows(decoder, tokens, self.deployment), QUESTION_TOKENS)
        tally.ranking_bytes += tokens * (vectors + 12.0 * decoder.heads * rows) * ranks.any(axis=0)

    @cached_property
    def _rank_ms(self) -> Amount:
        """[rankers and then no ranker, tokens]"""
        lengths = np.maximum(np.arange(self.most_tokens + 1), 1)
        works = [rank(self.shape.decoder, ranker, lengths, self.deployment) for ranker in [*self.rankers, None]]
        return np.stack([work.elapsed_ms(self.deployment.device, eager=True) for work in works])


@dataclass(frozen=True)
class Pruning(Step):
    """`ranker` may also be a function from a `LayerAttention` to one score for each token."""

    l1: Annotated[int | None, Parameter("Last layer that gets every merged token.", *_LAYER)] = None
    l2: Annotated[int | None, Parameter("Layer at which pruning ends.", *_LAYER)] = None
    ranker: Annotated[
        str | Callable[..., Any],
        Parameter("What scores the tokens.", choices=RANKER_NAMES, function_name=CUSTOM_RANKER),
    ] = "pagerank"
    floor: Annotated[
        float, Parameter("Share of merged tokens left from l2 on.", "in [0, 1)", lambda share: 0 <= share < 1)
    ] = 0.0

    stage = Stage.LAYERS
    action = "prune between layers"
    cost = PruningCost
    count_parameters = ("l1", "l2", "floor")
    fine_parameters = ("l2",)

    @property
    def prunes(self) -> bool:
        return self.l1 is not None

    @property
    def lacks_function(self) -> bool:
        """It was stored with a ranker of the user's own, which no file holds."""
        return self.prunes and self.ranker == CUSTOM_RANKER

    def is_on(self) -> bool:
        return self.prunes

    def words(self) -> list[str]:
        if self.l1 is None:
            return []
        words = [f"l1 {self.l1}", f"l2 {self.l2}"]
        if self.floor:
            words.append(f"floor {self.floor:g}")
        if self.ranker != "pagerank":
            words.append(f"{CUSTOM_RANKER if callable(self.ranker) else self.ranker} ranker")
        return words

    def plain_words(self, layers: int) -> list[str]:
        assert self.l1 is not None and self.l2 is not None
        if self.l1 >= layers:
            return []
        whole, end = 100, min(self.l2, layers)
        left = self.tokens_per_layer(whole, layers)[-1] / whole
        how = f" ({CUSTOM_RANKER if callable(self.ranker) else self.ranker} ranker)"
        if end == self.l1 + 1 and not left:
            return [f"all visual tokens dropped after layer {self.l1}"]
        return [f"tokens pruned after layer {self.l1} to {percent(left) if left else 'none'} by layer {end}{how}"]

    def check(self) -> None:
        if self.l1 is None and self.l2 is None:
            if self.floor:
                raise InputError("`floor` is where pruning ends, so it needs `l1` and `l2`.")
        elif self.l1 is None or self.l2 is None:
            raise InputError("Give both `l1` and `l2` to prune, or neither to merge only.")
        elif self.l1 >= self.l2:
            raise InputError(f"`l1` and `l2` must have l1 < l2, not {self.l1} and {self.l2}.")

    def cautions(self, shape: ModelShape) -> list[str]:
        if self.l1 is not None and self.l1 >= shape.layers:
            return [f"The model has {shape.layers} layers, so l1 = {self.l1} prunes nothing."]
        return []

    def unused(self, counts: Sequence[int] | None = None) -> tuple[str, ...]:
        ranks = self.l1 is not None if counts is None else any(0 < count < counts[0] for count in counts)
        return () if ranks else ("ranker",)

    def tokens_per_layer(self, visual_tokens: int, layers: int) -> list[int]:
        """The visual tokens that layers 1 to `layers` receive, given `visual_tokens` after merging."""
        if self.l1 is None:
            return [visual_tokens] * layers
        numerator, denominator = exact(self.floor)
        last = visual_tokens * numerator // denominator
        return _layer_counts(visual_tokens, last, self.l1, self.l2, np.arange(1, layers + 1)).tolist()

    def ranking(self, decoder: Decoder, visual: Sequence[int], text_tokens: int, deployment: Deployment) -> Work:
        """The work of all the cuts of one request, whose layers get `visual` tokens."""
        ranked = [count + text_tokens for count, following in pairwise(visual) if 0 < following < count]
        return sum((rank(decoder, self.ranker, tokens, deployment) for tokens in ranked), Work())

    @staticmethod
    def search_values(scope: Scope, later: Values) -> list[Values]:
        if scope.shape.decoder.shared_kv:
            if scope.fixed.keys() & {"l1", "l2"} or scope.fixed.get("floor"):
                raise InputError(SHARED_KV_REFUSAL)
            return [{}]
        layers = scope.shape.layers
        # Few values of l1, because settings share the layers up to it.
        starts = sorted({min(2, layers), *(max(1, round(layers * eighth / 8)) for eighth in range(1, 8))})
        if scope.fixed.get("l2", MAX_LAYER) <= starts[0]:
            starts = [1]
        past_the_end = [round(layers * factor) for factor in (1.2, 1.5, 2, 3)]
        found: list[Values] = [{}]
        for l1 in scope.options("l1", starts):
            for l2 in scope.options("l2", [*range(l1 + 1, layers + 2, -(-layers // 32)), *past_the_end]):
                floors = scope.options("floor", _FLOORS if scope.is_timed and l2 == l1 + 1 else [0.0])
                pairs = product(floors, scope.options("ranker", ["question", "pagerank"]))
                if l2 > l1:
                    found += [{"l1": l1, "l2": l2, "floor": floor, "ranker": ranker} for floor, ranker in pairs]
        return found

    @staticmethod
    def baselines(scope: Scope) -> dict[str, list[Values]]:
        if scope.target not in Pruning.targets or scope.shape.decoder.shared_kv:
            return {"paper's default": [{"ratio": 0.25}]}
        schedule = paper_schedule(scope.shape.layers)
        return {
            "paper's default": [{"ratio": 0.25, **schedule}],
            "paper's schedule": [{"ratio": ratio, **schedule} for ratio in FINE_RATIOS],
        }


def paper_schedule(layers: int) -> Values:
    """The paper's `l1` and `l2`, 14 and 22 of 28 layers, at this depth."""
    l1 = max(1, round(layers * 14 / 28))
    return {"l1": l1, "l2": max(l1 + 1, round(layers * 22 / 28))}


def rank(decoder: Decoder, ranker: Any, tokens: Amount, deployment: Deployment) -> Work:
    """Score a layer's `tokens` tokens and gather the survivors."""
    moved = 4.0 * deployment.batch_size * tokens * (decoder.hidden + 2 * decoder.head_dim)
    return score(decoder, ranker, tokens, deployment) + passes(deployment.device, moved, _CUT_CALLS)


def score(decoder: Decoder, ranker: Any, tokens: Amount, deployment: Deployment) -> Work:
    """A ranker that is not known here costs what PageRank does. With None, there are scores already."""
    device, batch = deployment.device, deployment.batch_size
    if ranker is None:
        return Work()
    if ranker == "random":
        return passes(device, 0, _RANDOM_CALLS)
    if ranker in ("question", "last-token"):
        queries = np.minimum(tokens, QUESTION_TOKENS if ranker == "question" else 1)
        calls, steps, pairs, diagonal = _QUESTION_CALLS, 0, queries * tokens, queries * tokens
    else:
        rows = _pagerank_rows(decoder, tokens, deployment)
        queries, calls, steps = tokens, _PAGERANK_CALLS + _BLOCK_CALLS * np.ceil(tokens / rows), PAGERANK_ITERATIONS
        diagonal = diagonal_blocks(tokens, rows)
        pairs = (tokens**2 + diagonal) / 2
    heads = 1.0 * batch * decoder.heads
    scores, widened = heads * pairs, 6 * decoder.head_dim * (heads * queries + 1.0 * batch * decoder.kv_heads * tokens)
    work = float32_matmul(device, 2 * scores * (decoder.head_dim + steps), 8 * scores, 0)
    moved = widened + (16 if steps else 8) * scores + (8 + 4 * steps) * heads * diagonal
    return work + passes(device, moved, calls, exps=scores)


def rank_rows(row_elements: Any, kind: str) -> Any:
    """The rows of attention that PageRank builds at a time, when each holds `row_elements` over batch and heads."""
    return np.clip(RANK_ELEMENTS[kind] // row_elements, *RANK_ROWS[kind])


def _pagerank_rows(decoder: Decoder, tokens: Amount, deployment: Deployment) -> Amount:
    tokens = np.maximum(tokens, 1)
    return np.minimum(rank_rows(deployment.batch_size * decoder.heads * tokens, deployment.device.kind), tokens)
