"""The baseline that only masks: every layer runs at the merged length and ranks with the whole attention matrix."""

from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from aim_tune import AimConfig
from aim_tune.reduce.merge import merge
from analytic.steps.merge import merged_count


def masked_prefill(model: Any, frames: Tensor, text: Tensor, config: AimConfig) -> Tensor:
    """The last logits for `frames` [batch, frames, tokens, width] followed by `text` embeddings.

    It attends with SDPA, so it is faster than the authors' code, which needs eager attention.
    """
    decoder = model.get_decoder()
    merged = merge(frames.flatten(0, 1), merged_count(frames.shape[2], config.ratio))[0]
    embeds = torch.cat([merged.view(len(frames), -1, frames.shape[-1]), text], dim=1)
    length, visual = embeds.shape[1], embeds.shape[1] - text.shape[1]
    counts = config.tokens_per_layer(visual, len(decoder.layers) + 1)
    live = embeds.new_ones(embeds.shape[:2], dtype=torch.bool)
    causal = live.new_ones(length, length).tril()

    def attend(module: Any, query: Tensor, key: Tensor, value: Tensor, _: Any, scaling: float, **kwargs: Any) -> Any:
        seen = (causal & live[:, None] | torch.eye(length, dtype=torch.bool, device=live.device))[:, None]
        logits = query.float() @ key.float().repeat_interleave(module.num_key_value_groups, dim=1).mT
        matrix = logits.mul_(scaling / 0.1).masked_fill_(~seen, -torch.inf).softmax(dim=-1)
        scores = live[:, None, None].float()
        for _ in range(5):
            scores = scores @ matrix
        ranks = scores.square().mean(dim=(1, 2)).masked_fill(~live, -1)[:, :visual]
        live[:, :visual] = False
        live.scatter_(1, ranks.topk(counts[module.layer_idx + 1]).indices, True)
        return ALL_ATTENTION_FUNCTIONS["sdpa"](module, query, key, value, seen, scaling=scaling)

    AttentionInterface.register("masking-baseline", attend)
    decoder.config._attn_implementation = "masking-baseline"
    try:
        return model.lm_head(decoder(inputs_embeds=embeds, use_cache=True).last_hidden_state[:, -1])
    finally:
        decoder.config._attn_implementation = "sdpa"
