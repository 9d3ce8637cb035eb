"""Attention in which a survivor counts as all its members: the log of its size is added to its logits."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from torch import Tensor

from aim_tune.reduce.patches import with_sizes
from aim_tune.runtime.encoder.call import current_call
from aim_tune.runtime.kernel import intercept, stock_implementation, stock_kernel

_ADDS_MASKS = ("sdpa", "eager")


def weigh_keys(undo: ExitStack, attentions: Sequence[Any]) -> None:
    """Make these attention modules take their keys' sizes from the current call."""
    # Qwen packs its sequences for a kernel that has "flash" in its name.
    intercept(undo, attentions, f"aim-sizes:{attentions[0].config._attn_implementation}", _attend)


def _attend(module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **kwargs: Any) -> Any:
    """Run the model's own kernel on [sequences, heads, tokens, size]. Padding is in the sizes, and needs no mask."""
    kernel = stock_kernel(module)
    log_sizes = next(current_call().log_sizes)
    if stock_implementation(module) in _ADDS_MASKS:
        # One row of the query's own type, which SDPA's fused kernels broadcast.
        bias = log_sizes.to(query)[:, None, None]
        return kernel(query, key, value, bias if attention_mask is None else bias + attention_mask, **kwargs)

    # Flash attention adds nothing to its logits.
    output, weights = kernel(*with_sizes(query, key, value, log_sizes[:, None], kwargs["scaling"]), None, **kwargs)
    return output[..., : query.shape[-1]], weights
