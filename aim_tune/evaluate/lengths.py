"""How long an answer may get. It ends at the model's end token, and is cut only if that does not come."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from aim_tune.data import Item
from aim_tune.evaluate.prompts import Prompts
from aim_tune.results.holdout import Answer

LEAST_TOKENS = 64
LABELLED_TOKENS = 448
UNLABELLED_TOKENS = 2048
REASONING_TOKENS = 8192

# An answer is in a loop when its last tokens, at least this many, are one phrase said at least this often.
_LOOP_TOKENS, _LOOP_REPEATS = 128, 4
_CHECK_EVERY = 32


@dataclass(frozen=True)
class AnswerLengths:
    prompts: Prompts
    max_new_tokens: int | None
    """The user's limit for every answer. Without it, each item's limit follows from its label and unreduced answer."""

    def least(self, item: Item) -> int:
        """No answer is cut before this many tokens, even one that repeats itself."""
        label = max((len(self.prompts.encode(answer)) for answer in item.answers), default=0)
        return self.max_new_tokens or max(LEAST_TOKENS, 2 * label)

    def most(self, item: Item, unreduced: Answer | None) -> int:
        """The most tokens to generate. `unreduced` is the unreduced model's answer, or None if there is none yet."""
        if self.max_new_tokens or (unreduced and unreduced.cut):
            return self.least(item)
        if unreduced:
            return max(self.least(item), LEAST_TOKENS + 2 * len(unreduced.tokens))
        if self.prompts.opens_reasoning:
            return max(self.least(item), REASONING_TOKENS)
        return self.least(item) + LABELLED_TOKENS if item.answers else UNLABELLED_TOKENS


class Stop:
    """A stopping criterion for `generate`, which ends each row at its own limit, or in a loop.

    Finished rows cost as much as running ones. So if a few rows go on far longer than the rest, the batch ends, and
    they are left in `stragglers` to be run again by themselves.
    """

    def __init__(self, prompt_tokens: int, ends: Collection[int], least: Sequence[int], most: Sequence[int]) -> None:
        self.prompt_tokens, self.ends, self.least = prompt_tokens, ends, least
        self.lengths = list(most)
        """Where each row ended, or is to be stopped."""
        self.stragglers: list[int] = []

    def __call__(self, sequences: Tensor, *_: object, **__: object) -> Tensor:
        length = sequences.shape[1] - self.prompt_tokens
        if length % _CHECK_EVERY == 0:
            self._check(sequences[:, self.prompt_tokens :].tolist(), length)
        return torch.tensor([bool(self.stragglers) or length >= most for most in self.lengths], device=sequences.device)

    def end_of(self, said: list[int]) -> int | None:
        return next((place + 1 for place, token in enumerate(said) if token in self.ends), None)

    def _check(self, rows: list[list[int]], length: int) -> None:
        for row, said in enumerate(rows):
            if self.lengths[row] > length and (self.end_of(said) or (length >= self.least[row] and is_looping(said))):
                self.lengths[row] = self.end_of(said) or length
        running = [row for row, most in enumerate(self.lengths) if most > length]
        longest_finished = max((most for most in self.lengths if most <= length), default=0)
        if 4 * len(running) <= len(rows) and length >= max(LEAST_TOKENS, 2 * longest_finished):
            self.stragglers = running


def is_looping(tokens: list[int]) -> bool:
    for period in range(1, len(tokens) // _LOOP_REPEATS + 1):
        span = max(_LOOP_TOKENS, _LOOP_REPEATS * period)
        if span <= len(tokens) and tokens[-span:-period] == tokens[period - span :]:
            return True
    return False
