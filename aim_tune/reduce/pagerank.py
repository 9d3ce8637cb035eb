"""The paper's ranker, in one pass over the attention matrix and one block of memory."""

from itertools import pairwise

import torch
from torch import Tensor, threshold_

from aim_tune.reduce.attention import LayerAttention
from analytic.steps.prune import PAGERANK_ITERATIONS, rank_rows

TEMPERATURE = 0.1

# Scores start at 2¹⁰⁰ and are flushed below 1, and probabilities below 2⁻¹⁰⁰. No product is then subnormal, which
# would be slow on some CPUs and rounded differently on other devices.
_START = 2.0**100


def pagerank(attention: LayerAttention) -> Tensor:
    """Five steps of s ← s·M from a uniform start, and the root mean square over heads.

    M is block lower triangular, so a token's score depends only on the rows at or after its block. Blocks are built
    once each, from the last to the first.
    """
    batch, heads, tokens, _ = attention.queries.shape
    steps = attention.queries.new_zeros((batch, heads, PAGERANK_ITERATIONS + 1, tokens), dtype=torch.float32)
    steps[:, :, 0] = attention.voters[:, None] * _START
    for start, stop in _blocks(attention):
        block = threshold_(attention.probabilities(slice(start, stop), TEMPERATURE), 1 / _START, 0.0)
        inner, diagonal = steps[..., start:stop], block[..., start:]
        each = inner.split(1, dim=2)
        for before, after in pairwise(each):
            threshold_(after.add_(before @ diagonal), 1.0, 0.0)
        if start:
            steps[:, :, 1:, :start] += inner[:, :, :-1] @ block[..., :start]
        del block, diagonal  # before the next one is built
    final = steps[:, :, -1]
    # Squares of the raw scores would leave float32's range.
    peak = final.amax(dim=1, keepdim=True).clamp_min(1.0)
    return (final / peak).square().mean(dim=1).sqrt() * peak[:, 0] / _START / attention.voters.sum(1, keepdim=True)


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
