"""The blocks and rounds of Ward's merge, which `aim_tune.reduce.ward` obeys, and the float32 work that they are."""

import math
from collections import Counter
from typing import NamedTuple

from analytic.hardware import Device
from analytic.kernels import Work, float32_matmul, passes

BLOCK_TOKENS = 1024
"""The most tokens that are compared with each other, so that the work on a large image grows only with its area."""

PROMPT_PACE = 8
"""Before the LLM, a round removes one token in this many."""
ENCODER_PACE = 4

_FRAME_CALLS, _BLOCK_CALLS, _PLACING_CALLS = 10, 16, 10
_MATCHING_CALLS, _UPDATE_CALLS, _GRAM_CALLS, _SUMS_CALLS = 16, 4, 3, 4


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


def ward_work(
    device: Device, frames: int, tokens: int, keep: int, match_width: int, width: int, pace: int, chunks: int
) -> Work:
    """Merge `frames` frames of `tokens` × `width` values, in `chunks` calls."""
    flops, moved, calls = 0, width * (10 * tokens + 18 * keep), _FRAME_CALLS
    for number, count, kept in ward_blocks(tokens, keep):
        if tokens > BLOCK_TOKENS:
            calls += _PLACING_CALLS
        rounds = ward_rounds(count, kept, pace) if count <= BLOCK_TOKENS else []
        if not rounds:
            continue
        pairs = sum((entering + 1) // 2 * (entering // 2) for entering, _ in rounds)
        if shares_gram(rounds):
            products, updated = count**2, 24 * sum(entering * left for entering, left in rounds[:-1])
        else:
            products, updated = pairs, 16 * match_width * sum(left for _, left in rounds[:-1])
        flops += number * 2 * products * match_width
        moved += number * (20 * count * match_width + 4 * products + 48 * pairs + updated)
        calls += _block_calls(rounds)
    return float32_matmul(device, 1.0 * frames * flops, 0, 0) + passes(device, 1.0 * frames * moved, calls * chunks)


def _block_calls(rounds: list[tuple[int, int]]) -> int:
    """Every round matches, and all but the last then update the sizes and products."""
    updates = len(rounds) - 1
    calls = _BLOCK_CALLS + _MATCHING_CALLS * len(rounds) + _UPDATE_CALLS * updates + updates.bit_length()
    if shares_gram(rounds):
        return calls + _GRAM_CALLS * updates
    return calls + _SUMS_CALLS * updates + 2


def ward_bytes(tokens: int, width: int, gram: bool = True) -> float:
    """The peak while one frame is merged: float32 copies of it, and of the products within its blocks."""
    return tokens * (16.0 * width + (14 if gram else 4) * min(tokens, BLOCK_TOKENS))
