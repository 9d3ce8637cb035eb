"""Choose the tokens that enter the next layer, without reading any value back to the host."""

import torch
from torch import Tensor

_GOLDEN = 0x9E3779B9


def best_visual(scores: Tensor, visual: Tensor, ordinal: Tensor, counts: Tensor) -> Tensor:
    """Mark each row's `counts` [batch] best-scored visual tokens. The other tensors are [batch, tokens].

    Equal scores go to the token with the lower fractional part of `ordinal` × the golden ratio. That spreads tied
    survivors evenly over the prompt, and depends on neither the device nor the batch.
    """
    spread = (ordinal * _GOLDEN & 0xFFFFFFFF).argsort(dim=1)
    ranked = scores.float().nan_to_num().where(visual, -torch.inf).gather(1, spread)
    order = spread.gather(1, ranked.argsort(dim=1, descending=True, stable=True))
    return order.argsort(dim=1) < counts[:, None]


def left_padded(keep: Tensor, width: int) -> Tensor:
    """Indices [batch, width] of each row's kept tokens in order, after as many others as the row falls short."""
    return keep.view(torch.uint8).argsort(dim=1, stable=True)[:, -width:]


def take(values: Tensor, index: Tensor) -> Tensor:
    """Gather [batch or 1, tokens, ...] at `index` [batch, kept], copying whole rows."""
    index = index.to(values.device)
    if len(values) > 1:
        index = index.add(torch.arange(len(values), device=values.device)[:, None], alpha=values.shape[1])
    return values.flatten(0, 1).index_select(0, index.flatten()).unflatten(0, index.shape)
