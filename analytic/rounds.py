"""The blocks and rounds of Ward's merge. The cost model and the runtime both obey this file."""

import math
from collections import Counter
from typing import NamedTuple

BLOCK_TOKENS = 1024
"""The most tokens that are compared with each other, so that the work on a large image grows only with its area."""

PROMPT_PACE = 8
"""Before the LLM, a round removes one token in this many."""
ENCODER_PACE = 4


class Blocks(NamedTuple):
    """Consecutive runs of tokens that are merged alike, each on its own."""

    number: int
    tokens: int
    keep: int


def ward_blocks(tokens: int, keep: int) -> list[Blocks]:
    """Cut a frame into the fewest blocks, and share out its tokens and survivors evenly. Larger blocks come first."""
    number = min(math.ceil(tokens / BLOCK_TOKENS), keep)
    shares = Counter(((tokens + later) // number, (keep + later) // number) for later in reversed(range(number)))
    return [Blocks(alike, *share) for share, alike in shares.items()]


def ward_rounds(tokens: int, keep: int, pace: int) -> list[tuple[int, int]]:
    """The tokens that enter each round of a block, and the tokens that leave it."""
    rounds = []
    while tokens > keep:
        left = max(keep, tokens - max(1, tokens // pace))
        rounds.append((tokens, left))
        tokens = left
    return rounds


def shares_gram(rounds: list[tuple[int, int]]) -> bool:
    """Whether the rounds update one matrix of all products, instead of multiplying the tokens again in each.

    A round needs only a quarter of that matrix, so a few quick rounds are cheaper without it.
    """
    return bool(rounds) and sum(entering**2 for entering, _ in rounds) > 3 * rounds[0][0] ** 2
