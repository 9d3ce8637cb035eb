"""The paper's ranker, in one pass over the attention matrix and one block of memory."""

import torch
from torch import Tensor, threshold_

from aim_tune.reduce.attention import LayerAttention
from analytic.steps.prune import PAGERANK_ITERATIONS, rank_rows

TEMPERATURE = 0.1

# Scores start at 2¹⁰⁰ and are flushed below 1, and probabilities below 2⁻¹⁰⁰. No product is then subnormal, which
# would be slow on some CPUs and rounded differently on other devices.
_START = 2.0**100
_BEFORE_SQUARING = 2.0**-62
"""Brings the squares of all the scores into float32's range."""


@torch.no_grad()
def pagerank(attention: LayerAttention) -> Tensor:
    """Five steps of s ← s·M from a uniform start, and the root mean square over heads.

    M is block lower triangular, so a token's score depends only on the rows at or after its block. Blocks are built
    once each, from the last to the first.
    """
    batch, heads, tokens, _ = attention.queries.shape
    # For each step, what the tokens get from the blocks that are done. Step 0 is the start.
    given = attention.queries.new_zeros((batch * heads, PAGERANK_ITERATIONS + 1, tokens), dtype=torch.float32)
    given.unflatten(0, (batch, heads))[:, :, 0].masked_fill_(attention.voters[:, None], _START)
    finals: list[Tensor] = []
    for start, stop in _blocks(attention):
        block = threshold_(attention.probabilities(slice(start, stop), TEMPERATURE), 1 / _START, 0.0).flatten(0, 1)
        *steps, final = _steps(given[..., start:stop], block[..., start:])
        finals.insert(0, final)
        if start:
            earlier = given[:, 1:, :start]
            torch.baddbmm(earlier, torch.cat(steps, dim=1), block[..., :start], out=earlier)
        del block  # before the next one is built
    scores = threshold_(torch.cat(finals, dim=2), 1.0, 0.0).view(batch, heads, tokens)
    norms: Tensor = torch.linalg.vector_norm(scores * _BEFORE_SQUARING, dim=1)
    return norms / (_START * _BEFORE_SQUARING * heads**0.5) / attention.voters.sum(1, keepdim=True)


def _steps(given: Tensor, diagonal: Tensor) -> list[Tensor]:
    """One block's scores [batch × heads, 1, rows] at the start and after each step. The last are not yet flushed."""
    start, *later = given.split(1, dim=1)
    steps = [start]
    for from_later_blocks in later:
        if len(steps) > 2:  # The start, and one step from it, have no score between 0 and 1.
            threshold_(steps[-1], 1.0, 0.0)
        steps.append(torch.baddbmm(from_later_blocks, steps[-1], diagonal))
    return steps


def _blocks(attention: LayerAttention) -> list[tuple[int, int]]:
    """Ranges of rows, last first, that never split a bidirectional image."""
    batch, heads, tokens, _ = attention.queries.shape
    rows = int(rank_rows(batch * heads * attention.keys.shape[2], "cpu" if attention.queries.is_cpu else "gpu"))
    inside: list[bool] = [False] * tokens
    if (blocks := attention.visibility.blocks) is not None and rows < tokens:
        inside[1:] = ((blocks[:, 1:] == blocks[:, :-1]) & (blocks[:, 1:] >= 0)).any(dim=0).tolist()
    ranges, stop = [], tokens
    while stop:
        start = max(0, stop - rows)
        while inside[start]:
            start -= 1
        ranges.append((start, stop))
        stop = start
    return ranges
