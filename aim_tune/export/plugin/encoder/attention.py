"""vLLM's encoder attention, in which a survivor counts as all its members."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from vllm.model_executor.layers.attention import MMEncoderAttention

from aim_tune.export.plugin.seams import VllmChanged
from aim_tune.reduce.patches import SPARE_CHANNELS, with_sizes
from aim_tune.runtime.encoder.call import Call
from analytic.errors import InputError


def weigh_keys(blocks: Any, call: Call) -> None:
    """Make the attention in each of these blocks take its keys' sizes from `call`."""
    for block in blocks:
        owners = [each for each in block.modules() if isinstance(getattr(each, "attn", None), MMEncoderAttention)]
        if len(owners) != 1:
            raise VllmChanged(f"{type(block).__name__} does not hold one MMEncoderAttention")
        owners[0].attn = _SizedAttention(owners[0].attn, call)


class _SizedAttention(torch.nn.Module):
    def __init__(self, stock: Any, call: Call) -> None:
        super().__init__()
        self.call, self.head_size, self.scale = call, stock.head_size, stock.scale
        self.kernel = MMEncoderAttention(stock.num_heads, stock.head_size + SPARE_CHANNELS, stock.scale)
        self.backend = self.kernel.attn_backend.name
        if "FLASHINFER" in (self.backend, stock.attn_backend.name):  # it takes offsets into vLLM's own buffers
            raise InputError("This AIM export cannot run with FlashInfer as --mm-encoder-attn-backend. Choose another.")

    def forward(self, query: Tensor, key: Tensor, value: Tensor, **packing: Any) -> Tensor:
        """On [sequences, tokens, ...]. `packing` says where the frames or windows of one long sequence start."""
        shape, log_sizes = query.shape, next(self.call.log_sizes)
        query, key, value = (each.view(*shape[:2], -1, self.head_size) for each in (query, key, value))
        if self.backend == "TORCH_SDPA" and not packing:
            query, key, value = (each.transpose(1, 2) for each in (query, key, value))
            bias = log_sizes.to(query)[:, None, None]
            output = scaled_dot_product_attention(query, key, value, bias, scale=self.scale).transpose(1, 2)
        else:
            widened = with_sizes(query, key, value, log_sizes[:, :, None], self.scale)
            output = self.kernel(*widened, **packing)[..., : self.head_size]
        return output.reshape(shape)
