"""Stand between an attention module and its kernel, to see or change the queries and keys."""

import copy
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any

from transformers import AttentionInterface
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from aim_tune.runtime.undo import set_attribute


def intercept(undo: ExitStack, attentions: Iterable[Any], name: str, attend: Callable[..., Any]) -> None:
    """Make the modules call `attend` in place of their kernel, and see `name` in the name of their implementation."""
    # The id lets an exported copy of this file live in the same process.
    name = f"{name}:{id(attend)}"
    AttentionInterface.register(name, attend)
    config = None
    for module in attentions:
        config = config or copy.copy(module.config)
        config._attn_implementation_internal = name
        # Kernels read the implementation's name from the module, so they get a twin with the real config.
        set_attribute(undo, module, "_aim_stock", copy.copy(module))
        set_attribute(undo, module, "config", config)


def stock_implementation(module: Any) -> str:
    return module._aim_stock.config._attn_implementation


def stock_kernel(module: Any) -> Callable[..., Any]:
    """The kernel that an intercepted module would have called. It takes what follows the module."""
    eager = sys.modules[type(module).__module__].eager_attention_forward
    return partial(ALL_ATTENTION_FUNCTIONS.get_interface(stock_implementation(module), eager), module._aim_stock)
