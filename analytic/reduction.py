"""AIM's own work: merging before the LLM, and ranking and dropping tokens inside it."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from analytic.deployment import Deployment
from analytic.kernels import Amount, Work, float32_matmul, passes
from analytic.schedule import PAGERANK_ITERATIONS, QUESTION_TOKENS, merged_count
from analytic.shapes import Decoder

RANK_BLOCK_ROWS = 256


def merge(hidden: int, frames: Sequence[int], ratios: Sequence[float], deployment: Deployment) -> Work:
    """One value for each ratio. Frames of one size are merged together, in rounds that at most halve them."""
    device = deployment.device
    work = Work() * np.zeros(len(ratios))
    for size, count in Counter(frames).items():
        count *= deployment.batch_size
        keep = np.array([merged_count(size, ratio) for ratio in ratios])
        tokens = np.full_like(keep, size)
        while (running := tokens > keep).any():
            values, pairs = 1.0 * count * tokens * hidden, count * tokens**2 / 4
            step = float32_matmul(device, 2 * pairs * hidden, 4 * (values + pairs))
            work += (step + passes(device, 40 * values + 4 * pairs, 25)) * running
            tokens = tokens - np.minimum(tokens // 2, tokens - keep)
    return work


def rank(decoder: Decoder, ranker: str, tokens: Amount, deployment: Deployment) -> Work:
    """Score a layer's `tokens` tokens and gather the survivors."""
    device, batch = deployment.device, deployment.batch_size
    work = passes(device, 4.0 * batch * tokens * (decoder.hidden + 2 * decoder.head_dim), 15)
    if ranker == "random":
        return work
    rows = _block_rows(ranker, tokens)
    if ranker in ("question", "last-token"):
        blocks, scores, votes = 1, rows * tokens, 0
    else:
        blocks, scores, votes = np.ceil(tokens / rows), tokens * (tokens + rows) / 2, PAGERANK_ITERATIONS
    scores = 1.0 * batch * decoder.heads * scores
    work += passes(device, 6.0 * batch * tokens * decoder.head_dim * (decoder.heads + decoder.kv_heads), 6)
    work += float32_matmul(device, 2 * scores * (decoder.head_dim + votes), 8 * scores, blocks * (2 + votes))
    return work + passes(device, 16 * scores, blocks * (5 + 2 * votes), exps=scores)


def rank_bytes(decoder: Decoder, tokens: Amount) -> Amount:
    """The most that any ranker holds for one request: q and k in float32, and two blocks of scores."""
    vectors = decoder.head_dim * (decoder.heads + decoder.kv_heads)
    return 4.0 * tokens * (vectors + 2 * decoder.heads * _block_rows("pagerank", tokens))


def _block_rows(ranker: str, tokens: Amount) -> Amount:
    return np.minimum(tokens, {"question": QUESTION_TOKENS, "last-token": 1}.get(ranker, RANK_BLOCK_ROWS))
