"""Estimate how a setting would answer an item, from one forward pass and with no generation.

The pass is teacher-forced: the reduced model is fed the unreduced model's answer. At each step of that answer, it gives
a probability to the original token and to the unreduced model's likeliest alternatives.

A *variant* is the answer with one token swapped for an alternative. Each variant is decoded and scored as a whole
answer. So a changed digit loses the number or the JSON field that it is in, while a change of wording loses nothing.

Prose and reasoning would go on differently after any change, so their variants are not scored. There, one changed token
in an answer of n tokens loses 1/n of the score.
"""

from bisect import bisect_left
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aim_tune.data import Item
from aim_tune.evaluate.compare import is_stub
from aim_tune.results.holdout import Answer

Floats = NDArray[np.float64]

ALTERNATIVES = 10
_WORTH_READING = 1e-3
"""A variant that is less likely than this is not decoded and scored. It loses 1/n, as in prose."""


class Outcome(NamedTuple):
    """Each from 0 to 1. `right` and `score` are 0 for an item without labels."""

    distance: float
    """The total variation distance between this setting's distribution over answers and the unreduced model's."""
    right: float
    """The expected score."""
    score: float
    """The score of the greedy answer."""
    agrees: float
    """The agreement of the greedy answer with the unreduced model's."""


class Reading(NamedTuple):
    agreement: float
    score: float
    is_readable: bool


class Judge:
    """Turns any setting's token probabilities on one item into an `Outcome`. `answer` is the unreduced model's."""

    def __init__(self, item: Item, answer: Answer, decode: Callable[[list[int]], str]) -> None:
        self.item, self.text, self.decode = item, answer.text, decode
        self.tokens = np.array(answer.tokens)
        self.stock = np.array(answer.probabilities)
        self.taken: list[int] = self.tokens[:, 0].tolist()
        self.score = item.score(answer.text).value
        self.variant = cache(self._variant)
        self.reasoning_steps = 0
        if "</think>" in answer.text:
            ends = range(len(self.taken))
            self.reasoning_steps = bisect_left(ends, True, key=lambda end: "</think>" in decode(self.taken[:end]))
        is_prose = is_stub(item, answer) or item.is_prose(self.text)
        self.read_steps = range(0) if is_prose else range(self.reasoning_steps, len(self.taken))

    def outcome(self, probabilities: Floats, greedy: NDArray[np.int64]) -> Outcome:
        """Takes a setting's `probabilities` [steps, alternatives] of `self.tokens`, and its top tokens [steps]."""
        agreement, score, readable = self._variants(probabilities, greedy)
        own_shares, stock_shares = (self._shares(each, readable) for each in (probabilities, self.stock))
        own_reach, own_changes = _first_changes(own_shares, agreement)
        stock_changes = _first_changes(stock_shares, agreement)[1]
        distance = np.abs(own_changes - stock_changes).sum() / 2
        right = self.score + own_reach @ (own_shares * (score - self.score)).sum(axis=1)

        said = self.taken[: self.reasoning_steps] + greedy[self.reasoning_steps :].tolist()
        reading = Reading(1.0, self.score, True) if said == self.taken else self._read(said)
        return Outcome(float(distance), float(np.clip(right, 0, 1)), reading.score, reading.agreement)

    def unreduced(self) -> Outcome:
        return self.outcome(self.stock, self.tokens[:, 0])

    def _variants(self, probabilities: Floats, greedy: NDArray[np.int64]) -> tuple[Floats, Floats, NDArray[np.bool_]]:
        """Each variant's agreement and score, and whether it can be read at all, as [steps, alternatives].

        The first two have one more column, for any other token, which counts as the worst variant at its step.
        """
        steps, width = self.tokens.shape
        agreement = np.full((steps, width + 1), 1 - 1 / steps)
        agreement[:, 0] = 1
        score, readable = self.score * agreement, np.ones((steps, width), bool)
        likely = np.maximum(probabilities, self.stock) >= _WORTH_READING
        for step in self.read_steps:
            for place in 1 + np.flatnonzero(likely[step, 1:]):
                reading = self.variant(step, int(self.tokens[step, place]))
                agreement[step, place], score[step, place], readable[step, place] = reading
            if greedy[step] != self.taken[step]:
                agreement[step, -1], score[step, -1], _ = self.variant(step, int(greedy[step]))
        agreement[:, -1], score[:, -1] = agreement.min(axis=1), score.min(axis=1)
        return agreement, score, readable

    def _shares(self, probabilities: Floats, readable: NDArray[np.bool_]) -> Floats:
        """[steps, alternatives + 1]: the chance of each variant, and last of any other token.

        Some variants hold no answer, such as "Answer" where the model said "B", although the model might have gone on
        to a right one. The unreduced model gives some probability to such tokens too. So only the probability that a
        setting gives them beyond that counts as "any other token".
        """
        known = probabilities * readable
        total = np.maximum(known.sum(axis=1), (self.stock * readable).sum(axis=1))
        return np.column_stack([known, total - known.sum(axis=1)]) / total[:, None]

    def _variant(self, step: int, token: int) -> Reading:
        return self._read([*self.taken[:step], token, *self.taken[step + 1 :]])

    def _read(self, tokens: list[int]) -> Reading:
        text = self.decode(tokens)
        score = self.item.score(text)
        return Reading(self.item.agreement(text, self.text) or 0.0, score.value, score.parsed)


def _first_changes(shares: Floats, agreement: Floats) -> tuple[Floats, Floats]:
    """The chance of reaching each step with the answer unchanged, and the distribution of the first change.

    That distribution has an entry for each variant, and a last one for no change at all.
    """
    changes = shares * (1 - agreement)
    reach = np.cumprod([1.0, *(1 - changes.sum(axis=1))])
    return reach[:-1], np.append(reach[:-1, None] * changes, reach[-1])
