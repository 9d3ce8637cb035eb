"""AIM's own work, as `aim_tune.reduce` does it: merging before the LLM, and ranking and dropping tokens inside it.

It runs as plain PyTorch on every target. Byte and call counts add up its operations, which are in float32.
"""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from analytic.deployment import Deployment
from analytic.kernels import Amount, Work, diagonal_blocks, float32_matmul, passes
from analytic.schedule import (
    MERGE_ELEMENTS,
    PAGERANK_ITERATIONS,
    QUESTION_TOKENS,
    merged_count,
    rank_rows,
)
from analytic.shapes import Decoder, ModelShape

_PROMPT_CALLS = 80
"""Finding the frames, and renumbering, gathering and restoring the prompt."""
_CUT_CALLS = 40


def merge(shape: ModelShape, frames: Sequence[int], ratios: Sequence[float], deployment: Deployment) -> Work:
    """One value for each ratio. Frames of one size are merged together, in rounds that at most halve them."""
    device, hidden, width = deployment.device, shape.decoder.hidden, _merged_width(shape)
    calls = _PROMPT_CALLS + 2 * shape.layers * deployment.eager
    work = passes(device, 0, calls) * np.full(len(ratios), bool(frames))
    for size, count in Counter(frames).items():
        count *= deployment.batch_size
        chunks = math.ceil(count / max(1, MERGE_ELEMENTS[device.kind] // (size * width)))
        keep = np.array([merged_count(size, ratio) for ratio in ratios])
        work += passes(device, 1.0 * count * width * (12 * size + 40 * keep), 8 * chunks)
        tokens = np.full_like(keep, size)
        while (running := tokens > keep).any():
            removed = np.minimum(tokens // 2, tokens - keep)
            partial = removed < tokens - tokens // 2
            values, pairs = 1.0 * count * tokens * width, count * tokens**2 / 4
            step = float32_matmul(device, 2 * pairs * (hidden + width), 10 * values + 8 * pairs, 2 * chunks)
            step += passes(device, (12 + 18 * partial) * values + 24 * pairs, (20 + 8 * partial) * chunks)
            work += step * running
            tokens = tokens - removed
    return work


def merge_bytes(shape: ModelShape, frames: Sequence[int], deployment: Deployment) -> float:
    """For each request: the features side by side, and the float32 copies of the frames that are being merged."""
    width = _merged_width(shape)
    at_a_time = max(MERGE_ELEMENTS[deployment.device.kind] / deployment.batch_size, max(frames, default=0) * width)
    return 4.0 * sum(frames) * width + 16 * min(at_a_time, sum(frames) * width)


def _merged_width(shape: ModelShape) -> int:
    return shape.decoder.hidden * (1 + (shape.tower.deepstack if shape.tower else 0))


def rank(decoder: Decoder, ranker: str, tokens: Amount, deployment: Deployment) -> Work:
    """Score a layer's `tokens` tokens and gather the survivors."""
    moved = 4.0 * deployment.batch_size * tokens * (decoder.hidden + 2 * decoder.head_dim)
    return score(decoder, ranker, tokens, deployment) + passes(deployment.device, moved, _CUT_CALLS)


def score(decoder: Decoder, ranker: str, tokens: Amount, deployment: Deployment) -> Work:
    """A ranker that is not known here costs what PageRank does."""
    device, batch = deployment.device, deployment.batch_size
    if ranker == "random":
        return Work()
    if ranker in ("question", "last-token"):
        queries = np.minimum(tokens, QUESTION_TOKENS if ranker == "question" else 1)
        blocks, steps, pairs, diagonal = 1, 0, queries * tokens, queries * tokens
    else:
        rows = _pagerank_rows(decoder, tokens, deployment)
        queries, blocks, steps = tokens, np.ceil(tokens / rows), PAGERANK_ITERATIONS
        diagonal = diagonal_blocks(tokens, rows)
        pairs = (tokens**2 + diagonal) / 2
    heads = 1.0 * batch * decoder.heads
    scores, widened = heads * pairs, decoder.head_dim * (14 * heads * queries + 6.0 * batch * decoder.kv_heads * tokens)
    work = float32_matmul(device, 2 * scores * (decoder.head_dim + steps), 8 * scores, blocks * (2 + steps))
    moved = widened + (16 if steps else 8) * scores + (8 + 4 * steps) * heads * diagonal
    return work + passes(device, moved, 12 + blocks * (9 + 2 * steps), exps=scores)


def rank_bytes(decoder: Decoder, tokens: Amount, deployment: Deployment) -> Amount:
    """The most that any ranker holds for each request: q, k in float32, and three blocks of scores."""
    vectors = 2 * decoder.head_dim * (decoder.heads + 2 * decoder.kv_heads)
    rows = np.maximum(_pagerank_rows(decoder, tokens, deployment), QUESTION_TOKENS)
    return tokens * (vectors + 12.0 * decoder.heads * rows)


def _pagerank_rows(decoder: Decoder, tokens: Amount, deployment: Deployment) -> Amount:
    tokens = np.maximum(tokens, 1)
    return np.minimum(rank_rows(deployment.batch_size * decoder.heads * tokens, deployment.device.kind), tokens)
