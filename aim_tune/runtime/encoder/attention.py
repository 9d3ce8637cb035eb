"""Attention in which a survivor counts as all its members: the log of its size is added to its logits."""

import copy
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

from torch import Tensor
from torch.nn.functional import pad
from transformers import AttentionInterface
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from aim_tune.runtime.encoder.call import current_call
from aim_tune.runtime.wrapping import set_attribute

_ADDS_MASKS = ("sdpa", "eager")
_SPARE_CHANNELS = 8
"""Fused kernels take heads whose size is a multiple of 8."""


def weigh_keys(undo: ExitStack, attentions: Iterable[Any]) -> None:
    """Make these attention modules take their keys' sizes from the current call."""
    for module in attentions:
        # The id lets an exported copy of this file live in the same process. Qwen looks for "flash" in the name.
        name = f"aim-sizes:{id(sys.modules[__name__])}:{module.config._attn_implementation}"
        AttentionInterface.register(name, _attend)
        weighing = copy.copy(module.config)
        weighing._attn_implementation_internal = name
        # Kernels read the implementation's name from the module, so they get a twin with the real config.
        set_attribute(undo, module, "_aim_stock", copy.copy(module))
        set_attribute(undo, module, "config", weighing)


def _attend(module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **kwargs: Any) -> Any:
    """Run the model's own kernel on [sequences, heads, tokens, size]. Padding is in the sizes, and needs no mask."""
    stock = module._aim_stock
    implementation = stock.config._attn_implementation
    eager = sys.modules[type(module).__module__].eager_attention_forward
    kernel = ALL_ATTENTION_FUNCTIONS.get_interface(implementation, eager)
    log_sizes = next(current_call().log_sizes)
    if implementation in _ADDS_MASKS:  # One row of the query's own type, which SDPA's fused kernels broadcast.
        return kernel(stock, query, key, value, log_sizes.to(query)[:, None, None], **kwargs)

    # Flash attention adds nothing to its logits. So a spare channel is 1 in each query, and the bias in each key.
    size = query.shape[-1]
    query, key, value = (pad(each, (0, _SPARE_CHANNELS)) for each in (query, key, value))
    query[..., size] = 1
    key[..., size] = log_sizes.to(key.device)[:, None] / kwargs["scaling"]
    output, weights = kernel(stock, query, key, value, None, **kwargs)
    return output[..., :size], weights
