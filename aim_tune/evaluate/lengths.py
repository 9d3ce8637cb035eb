"""How long an answer may get. It ends at the model's end token, and is cut only if that does not come."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from aim_tune.data import Item
from aim_tune.evaluate.prompts import Prompts
from aim_tune.results.holdout import Answer

LEAST_TOKENS = 64
UNREDUCED_TOKENS = 2048
REASONING_TOKENS = 8192

# An answer is in a loop when its last tokens, at least this many, are one phrase said at least this often.
_LOOP_TOKENS, _LOOP_REPEATS = 128, 4
_LOOP_CHECK_EVERY = 32


@dataclass(frozen=True)
class AnswerLengths:
    prompts: Prompts
    max_new_tokens: int | None
    """The user's limit for every answer. Without one, it fits each item's label and unreduced answer."""

    def least(self, item: Item) -> int:
        """No answer is cut before this many tokens, even one that repeats itself."""
        label = max((len(self.prompts.encode(answer)) for answer in item.answers), default=0)
        return self.max_new_tokens or max(LEAST_TOKENS, 2 * label)

    def most(self, item: Item, unreduced: Answer | None) -> int:
        """The limit for the unreduced model or, given its answer, for any other setting."""
        if self.max_new_tokens or (unreduced and unreduced.cut):
            return self.least(item)
        if unreduced:
            return max(self.least(item), LEAST_TOKENS + 2 * len(unreduced.tokens))
        return max(self.least(item), REASONING_TOKENS if self.prompts.opens_reasoning else UNREDUCED_TOKENS)


class Stop:
    """A stopping criterion for `generate`, which ends each row at its own limit, or in a loop."""

    def __init__(self, prompt_tokens: int, least: Sequence[int], most: Sequence[int]) -> None:
        self.prompt_tokens, self.least = prompt_tokens, least
        self.lengths = list(most)
        """Where each row is stopped, unless it has ended before."""

    def __call__(self, sequences: Tensor, *_: object, **__: object) -> Tensor:
        length = sequences.shape[1] - self.prompt_tokens
        if length % _LOOP_CHECK_EVERY == 0:
            for row, said in enumerate(sequences[:, self.prompt_tokens :].tolist()):
                if self.least[row] <= length < self.lengths[row] and is_looping(said):
                    self.lengths[row] = length
        return torch.tensor([length >= most for most in self.lengths], device=sequences.device)


def is_looping(tokens: list[int]) -> bool:
    for period in range(1, len(tokens) // _LOOP_REPEATS + 1):
        span = max(_LOOP_TOKENS, _LOOP_REPEATS * period)
        if span <= len(tokens) and tokens[-span:-period] == tokens[period - span :]:
            return True
    return False
