"""What a ranker may read of one layer's attention, a block of rows at a time."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor


@dataclass(frozen=True)
class Visibility:
    """Which keys each query may see. The keys are `past` cached tokens followed by the queries themselves."""

    past: int = 0
    live: Tensor | None = None
    """[batch, keys]: False for padding."""
    window: int | None = None
    places: Tensor | None = None
    """[batch, keys]: each key's place in the merged prompt, which is what `window` measures."""
    blocks: Tensor | None = None
    """[batch, queries]: queries that share a number of 0 or more see each other in both directions."""

    @property
    def is_causal(self) -> bool:
        return self.live is None and self.window is None and self.blocks is None

    def of(self, rows: Tensor, stop: int) -> Tensor:
        """[batch or 1, rows, keys]: what the queries `rows` [batch or 1, rows] see, up to the query `stop`."""
        device, keys = rows.device, self.past + stop
        key, own = torch.arange(keys, device=device), rows[..., None] + self.past
        seen = key <= own
        if self.blocks is not None:
            blocks = self.blocks.to(device)
            block = blocks.take_along_dim(rows, 1)[..., None]
            together = (block == blocks[:, None, :stop]) & (block >= 0)
            seen = seen | torch.nn.functional.pad(together, (self.past, 0))
        if self.window is not None and self.places is not None:
            places = self.places.to(device)
            seen = seen & (places[:, None, :keys] > places.take_along_dim(own[..., 0], 1)[..., None] - self.window)
        if self.live is not None:
            # Padding sees itself, since a row that sees nothing has no softmax.
            seen = seen & (self.live[:, None, :keys].to(device) | (key == own))
        return seen


@dataclass(frozen=True)
class LayerAttention:
    """One layer's post-RoPE queries and keys, with the role of each token. A ranker maps it to [batch, tokens]."""

    queries: Tensor
    """[batch, heads, tokens, head_dim]"""
    keys: Tensor
    """[batch, kv_heads, past + tokens, head_dim]"""
    scale: float
    visibility: Visibility
    voters: Tensor
    """[batch, tokens]: the prompt's tokens, without padding or teacher-forced answers."""
    visual: Tensor
    """[batch, tokens]: the tokens that may be pruned."""
    ordinal: Tensor
    """[batch, tokens]: each token's place in the merged prompt, which is the same in any batch."""

    def probabilities(self, rows: Tensor | slice, temperature: float = 1.0) -> Tensor:
        """Float32 attention [batch, heads, rows, tokens] from some queries onto this call's tokens.

        `rows` is [batch, rows] of indices, or a slice. For a slice, only the columns up to its end are built, so it
        must not end inside a bidirectional block.
        """
        batch, heads, stop, head_dim = self.queries.shape
        if isinstance(rows, slice):
            start, stop = rows.start, rows.stop
            queries, index = self.queries[:, :, rows], self.indices[None, rows]
        else:
            start, index = 0, rows
            queries = self.queries.gather(2, rows[:, None, :, None].expand(-1, heads, -1, head_dim))
        past = self.visibility.past
        keys = self._float_keys[..., : past + stop]
        # Folding each KV head's group of query heads into the rows saves repeating the keys.
        grouped = queries.to(torch.float32, memory_format=torch.contiguous_format).reshape(len(keys), -1, head_dim)
        # With beta=0 nothing is added, and the product is scaled as it is made.
        products = torch.baddbmm(keys.new_empty(()), grouped, keys, beta=0, alpha=self.scale / temperature)
        logits = products.view(batch, heads, -1, past + stop)
        if self.visibility.is_causal:
            later = self.indices[start:stop] > index[:, None, :, None]
            logits[..., past + start :].masked_fill_(later, -torch.inf)
        else:
            logits.masked_fill_(~self.visibility.of(index, stop)[:, None], -torch.inf)
        return logits.softmax(dim=-1)[..., past:]

    @cached_property
    def indices(self) -> Tensor:
        """[tokens]: 0, 1, 2 and so on."""
        return torch.arange(self.queries.shape[2], device=self.queries.device)

    @cached_property
    def _float_keys(self) -> Tensor:
        """[batch × kv_heads, head_dim, past + tokens]"""
        return self.keys.mT.to(torch.float32, memory_format=torch.contiguous_format).flatten(0, 1)
