"""The rankers. Each maps a layer's attention to scores [batch, tokens], and the highest survive."""

from collections.abc import Callable

import torch
from torch import Tensor

from aim_tune.reduce.attention import LayerAttention
from aim_tune.reduce.pagerank import pagerank
from aim_tune.reduce.prune import left_padded
from analytic.steps.prune import QUESTION_TOKENS

Ranker = Callable[[LayerAttention], Tensor]


def question(attention: LayerAttention, tokens: int = QUESTION_TOKENS) -> Tensor:
    """The mean attention from the text that follows the last visual token, or from its last `tokens` if it is long.

    Text before the media cannot attend to it. When the question comes first, the voters are the chat template's
    closing tokens, which have read both.
    """
    last_visual = (attention.indices * attention.visual).amax(dim=1, keepdim=True)
    asking = attention.voters & (attention.indices > last_visual)
    rows = left_padded(asking, tokens)
    votes = asking.gather(1, rows)
    weights = votes / votes.sum(dim=1, keepdim=True, dtype=torch.float32).clamp_min(1)
    return (weights[:, None] @ attention.probabilities(rows).mean(dim=1))[:, 0]


def last_token(attention: LayerAttention) -> Tensor:
    """FastV's rule: the attention from the prompt's last token."""
    return question(attention, tokens=1)


def random(attention: LayerAttention) -> Tensor:
    """A control: a fixed pseudo-random order that ignores the content, and is the same in any batch."""
    mixed = attention.ordinal + 1_000_003 * attention.voters.sum(dim=1, keepdim=True)
    for _ in range(3):
        mixed = ((mixed ^ (mixed >> 16)) * 0x45D9F3B) & 0xFFFFFFFF
    return mixed.float()


RANKERS: dict[str, Ranker] = {"pagerank": pagerank, "question": question, "last-token": last_token, "random": random}
