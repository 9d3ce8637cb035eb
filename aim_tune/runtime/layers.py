"""What the runtime needs to know about a decoder's layers."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer, LinearAttentionLayer

from aim_tune.reduce.attention import Visibility
from analytic.errors import InputError
from analytic.families import DECODERS

NO_MASK = torch.empty(0, 0, 0, 0)
"""Transformers passes any 4D mask through untouched, so this keeps it from building one for the whole prompt."""


@dataclass(frozen=True)
class LayerKinds:
    windows: list[int | None]
    linear: list[bool]
    """Linear attention or a convolution: no scores, and a fixed state in place of a KV cache."""
    shared: list[bool]
    """It attends to the keys and values of the last layer with the same window that has its own."""
    bidirectional: list[bool]
    """It may let an image's tokens see each other in both directions."""
    reads_positions: bool
    """Attention scales each query by its position, besides rotating it."""

    @classmethod
    def of(cls, config: Any) -> "LayerKinds":
        layers = DynamicCache(config=config).layers
        shared = [mode == "reuse" for mode in getattr(config, "kv_sharing_modes", [None] * len(layers))]
        known = (DynamicLayer, DynamicSlidingWindowLayer, LinearAttentionLayer)
        own = [layer for layer, is_shared in zip(layers, shared, strict=True) if not is_shared]
        if len(layers) != config.num_hidden_layers or any(type(layer) not in known for layer in own):
            raise InputError(f"The {config.model_type} language model has a kind of layer that AIM does not support.")
        windows = [getattr(layer, "sliding_window", None) for layer in layers]
        for number in range(len(own), len(layers)):
            windows[number] = config.sliding_window if config.layer_types[number] == "sliding_attention" else None
        decoder = DECODERS.get(config.model_type)
        both_ways = decoder.bidirectional_layers(vars(config)) if decoder else ()
        return cls(
            windows,
            linear=[isinstance(layer, LinearAttentionLayer) for layer in layers],
            shared=shared,
            bidirectional=[("sliding_attention" if window else "full_attention") in both_ways for window in windows],
            reads_positions="llama_4_scaling_beta" in (getattr(config, "rope_parameters", None) or {}),
        )


def mlp_of(layer: Any) -> Any:
    """The part of a decoder layer that gets each of the layer's tokens, and nothing else."""
    return layer.mlp if hasattr(layer, "mlp") else layer.feed_forward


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


def kernel_mask(kernel: str, visibility: Visibility, hidden: Tensor, tokens: int) -> Tensor | None:
    """The mask in the form that the kernel takes; None wherever its own causal rule is enough.

    `hidden` has the last of the call's `tokens`: all of them, except in a layer that shares its keys.
    """
    queries = hidden.shape[1]
    if "flash" in kernel:
        return visibility.live
    if visibility.is_causal and (queries == 1 or (kernel == "sdpa" and not visibility.past and queries == tokens)):
        return None
    if queries == 1 and visibility.window is None and visibility.live is not None:
        seen = visibility.live[:, None, None]
    else:
        seen = visibility.of(torch.arange(tokens - queries, tokens, device=hidden.device)[None], tokens)[:, None]
    if kernel == "sdpa":
        return seen
    return hidden.new_zeros(seen.shape).masked_fill_(~seen.to(hidden.device), torch.finfo(hidden.dtype).min)
