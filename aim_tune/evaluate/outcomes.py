"""Judge a setting on an item from one teacher-forced pass over the unreduced model's answer.

At each step of that answer the model may take one of its likeliest other tokens. Each such turn is read as a whole
answer (the same text with that one token changed), so the pass gives a probability for every nearby answer.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aim_tune.data import Item

Floats = NDArray[np.float64]

ALTERNATIVES = 10
FORCED_TOKENS = 16
"""Of a longer answer, only this much is forced. What reduction changes shows in the first words."""


@dataclass(frozen=True)
class Answer:
    """What `generate()` gave, with the likeliest tokens at each step. The first of those is the one that it took."""

    text: str
    tokens: list[list[int]]
    probabilities: list[list[float]]


class Outcome(NamedTuple):
    """Each from 0 to 1. `right` and `score` are 0 for an item without labels."""

    distance: float
    """The total variation from the unreduced model's distribution over answers."""
    right: float
    """The expected score."""
    score: float
    """The score of the greedy answer."""
    agrees: float
    """Whether the greedy answer is the unreduced model's."""


class Judge:
    def __init__(self, item: Item, answer: Answer, decode: Callable[[list[list[int]]], list[str]]) -> None:
        self.tokens = np.array(answer.tokens)
        self.stock = np.array(answer.probabilities)
        self.free_form = item.metric == "free-form"
        taken = self.tokens[:, 0].tolist()
        turns = [
            [*taken[:step], token, *taken[step + 1 :]] for step, row in enumerate(answer.tokens) for token in row[1:]
        ]
        texts = [*decode(turns), answer.text]
        scores = [item.score(text) for text in texts]
        self.scores = np.array([score.value for score in scores])
        # A turn that cannot be read, such as "Answer" where the model said "B", may yet have led anywhere.
        self.readable = np.array([score.parsed for score in scores[:-1]] + [True])
        self.same = np.array([item.same_answer(text, answer.text) for text in texts])
        self.stock_readable = self._masses(self.stock) @ self.readable

    def outcome(self, probabilities: Floats, greedy: NDArray[np.int64]) -> Outcome:
        """From a setting's `probabilities` [steps, alternatives] of our tokens, and its own likeliest token [steps]."""
        masses = self._masses(probabilities) * self.readable
        # Only what becomes unreadable beyond the unreduced model's own share counts as a changed, wrong answer.
        masses /= max(masses.sum(), self.stock_readable, 1e-30)
        if self.free_form:
            rest = probabilities.sum(axis=1) - self.stock.sum(axis=1)
            distance = (np.abs(probabilities - self.stock).sum(axis=1) + np.abs(rest)).mean() / 2
        else:
            change = masses - self._masses(self.stock) * self.readable / max(self.stock_readable, 1e-30)
            distance = (abs(change @ self.same) + np.abs(change[~self.same]).sum() + abs(change.sum())) / 2
        turn = self._greedy_turn(greedy)
        score, agrees = (0.0, False) if turn is None else (self.scores[turn], self.same[turn])
        return Outcome(float(distance), float(masses @ self.scores), float(score), float(agrees))

    def unreduced(self) -> Outcome:
        return self.outcome(self.stock, self.tokens[:, 0])

    def _masses(self, probabilities: Floats) -> Floats:
        """The probability of each turn, and last of staying on the answer to its end."""
        reach = np.cumprod([1.0, *probabilities[:, 0]])
        return np.append((reach[:-1, None] * probabilities[:, 1:]).ravel(), reach[-1])

    def _greedy_turn(self, greedy: NDArray[np.int64]) -> int | None:
        """The first turn of greedy decoding that changes the answer; None if it leaves the tokens that we know."""
        width = self.tokens.shape[1] - 1
        for step in np.flatnonzero(greedy != self.tokens[:, 0]):
            (places,) = np.nonzero(self.tokens[step, 1:] == greedy[step])
            if not len(places):
                return None
            if not self.same[turn := int(step * width + places[0])]:
                return turn
        return -1
