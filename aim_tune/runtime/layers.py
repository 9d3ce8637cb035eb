"""What the runtime needs to know about a decoder's layers."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer, LinearAttentionLayer

from aim_tune.reduce.attention import Visibility
from analytic.errors import InputError

NO_MASK = torch.empty(0, 0, 0, 0)
"""Transformers passes any 4D mask through untouched, so this keeps it from building one for the whole prompt."""


@dataclass(frozen=True)
class LayerKinds:
    windows: list[int | None]
    linear: list[bool]

    @classmethod
    def of(cls, config: Any) -> "LayerKinds":
        layers = DynamicCache(config=config).layers
        known = (DynamicLayer, DynamicSlidingWindowLayer, LinearAttentionLayer)
        if len(layers) != config.num_hidden_layers or any(type(layer) not in known for layer in layers):
            raise InputError(f"The {config.model_type} language model has a kind of layer that AIM does not support.")
        windows = [getattr(layer, "sliding_window", None) for layer in layers]
        return cls(windows, [isinstance(layer, LinearAttentionLayer) for layer in layers])


def check_kernel(kernel: str, needs_mask: bool) -> None:
    """Refuse an attention implementation that cannot give the right answer."""
    if kernel not in ("sdpa", "eager") and "flash" not in kernel:
        raise InputError(
            f"{kernel} cannot follow a sequence that shrinks between layers. Load the model with "
            "attn_implementation='sdpa', 'eager' or a flash attention."
        )
    if "flash" in kernel and needs_mask:
        raise InputError(
            "Flash attention takes no mask, which bidirectional images need, as do sliding windows after pruning. "
            "Load the model with attn_implementation='sdpa'."
        )


def kernel_mask(kernel: str, visibility: Visibility, hidden: Tensor) -> Tensor | None:
    """The mask in the form that the kernel takes; None wherever its own causal rule is enough."""
    queries = hidden.shape[1]
    if "flash" in kernel:
        return visibility.live
    if visibility.is_causal and (queries == 1 or (kernel == "sdpa" and not visibility.past)):
        return None
    if queries == 1 and visibility.window is None and visibility.live is not None:
        seen = visibility.live[:, None, None]
    else:
        seen = visibility.of(torch.arange(queries, device=hidden.device)[None], queries)[:, None]
    if kernel == "sdpa":
        return seen
    return hidden.new_zeros(seen.shape).masked_fill_(~seen.to(hidden.device), torch.finfo(hidden.dtype).min)
