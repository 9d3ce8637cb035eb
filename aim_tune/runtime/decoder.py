"""Enter the language model with a merged prompt, and leave it in the caller's coordinates."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache

from aim_tune.reduce.prune import take
from aim_tune.runtime.cache import ThinnedLayer, thin
from aim_tune.runtime.layers import NO_MASK, check_kernel
from aim_tune.runtime.state import ForwardState
from aim_tune.runtime.tokens import Tokens
from analytic.errors import InputError
from analytic.families import family_of
from analytic.families.decoders import SHARED_KV_REFUSAL


def run_decoder(state: ForwardState, forward: Callable[..., Any], kwargs: dict[str, Any]) -> Any:
    prompt, kinds, embeds = state.prompt, state.kinds, kwargs["inputs_embeds"]
    _, length, width = embeds.shape
    prunes_windows = state.config.prunes and any(kinds.windows)
    check_kernel(state.kernel, needs_mask=(prompt.bidirectional and any(kinds.bidirectional)) or prunes_windows)
    if state.config.prunes and any(kinds.shared):
        raise InputError(SHARED_KV_REFUSAL)

    cache = _cache(state.model.get_decoder().config, kwargs)
    first_attention = kinds.linear.index(False)
    past = 0 if cache is None else cache.get_seq_length(first_attention)
    past_mask, live = _split_mask(prompt.mask, past, embeds)

    if prompt.media:
        tokens, features = state.merge(embeds, live, kwargs)
        kwargs["inputs_embeds"], *deepstack = features.split(width, dim=-1)
        kwargs.pop("deepstack_visual_embeds", None)
        if (layer_inputs := kwargs.get("per_layer_inputs")) is not None:
            # [batch, tokens, layers, width]. Visual tokens all have the same, so there is nothing to average.
            kept = take(layer_inputs.flatten(2), tokens.column)
            kwargs["per_layer_inputs"] = kept.unflatten(2, layer_inputs.shape[2:])
        is_ragged = len({*zip(tokens.text_counts, tokens.visual_counts, strict=True)}) > 1
        if past and is_ragged and any(kinds.linear):
            raise InputError(
                "Linear attention and convolutions cannot skip the padding that new media of unequal length would "
                "leave in the middle of these conversations. Run such a turn one conversation at a time."
            )
    else:
        tokens, deepstack = _text(live, has_padding=prompt.mask is not None and length > 1), []

    anchor = None
    if cache is not None:
        if not cache.layers or not isinstance(cache.layers[first_attention], ThinnedLayer):
            thin(cache, kinds.windows, past_mask)
        anchor = cache.layers[first_attention]
    keep_given = family_of(state.model).mrope and bool(prompt.media)
    kwargs["position_ids"] = _positions(tokens, kwargs.get("position_ids"), past, live, anchor, keep_given)
    kwargs["attention_mask"] = NO_MASK

    state.start(tokens, length, deepstack)
    output = forward(**kwargs, aim_state=state)
    if isinstance(output, tuple):
        return (state.restore(output[0]), *output[1:])
    output.last_hidden_state = state.restore(output.last_hidden_state)
    return output


def _cache(text_config: Any, kwargs: dict[str, Any]) -> Any:
    """The call's KV cache. If the decoder would make one, it is made here, so that its layers can be swapped."""
    use_cache = text_config.use_cache if kwargs.get("use_cache") is None else kwargs["use_cache"]
    if use_cache and kwargs.get("cache") is None:
        kwargs["cache"] = DynamicCache(config=text_config)
    return kwargs.get("cache")


def _split_mask(mask: Tensor | None, past: int, embeds: Tensor) -> tuple[Tensor | None, Tensor]:
    """Which of the cached tokens, and which of the new ones, are not padding."""
    batch, length, _ = embeds.shape
    if mask is None:
        return None, embeds.new_ones((batch, length), dtype=torch.bool)
    if mask.shape[1] != past + length:
        raise InputError(f"The attention mask must cover {past} cached and {length} new tokens, not {mask.shape[1]}.")
    mask = mask.to(embeds.device, torch.bool)
    return mask[:, :past], mask[:, past:]


def _text(live: Tensor, has_padding: bool) -> Tokens:
    """A call with no media, such as a decoding step. Nothing is removed, and one token costs no wait for the device."""
    batch, length = live.shape
    column = torch.arange(length, device=live.device).expand(batch, length)
    counts = tuple(live.sum(dim=1).tolist()) if has_padding else (length,) * batch
    ordinal = live.cumsum(dim=1) - 1 if has_padding else column
    return Tokens(column, column, ordinal, live, torch.zeros_like(live), live, column, counts, (0,) * batch)


def _positions(
    tokens: Tokens, given: Tensor | None, past: int, passed: Tensor, anchor: ThinnedLayer | None, keep_given: bool
) -> Tensor:
    """Number the tokens on from the cache as if the prompt were shorter, or let each keep its M-RoPE position.

    `passed` [batch, the caller's tokens] is False for padding.
    Later calls count on from the cache, not from the offset that Qwen keeps on the model, which threads would share.
    """
    column, live, length = tokens.column, tokens.live, passed.shape[1]
    if anchor is not None and anchor.offset is not None and not (keep_given and given is not None):
        positions = tokens.ordinal + (anchor.offset.to(live.device) + past)
    else:
        given = (torch.arange(past, past + length)[None] if given is None else given).to(live.device)
        given = given.expand(*given.shape[:-2], len(live), length)
        positions = given.gather(-1, column.expand(*given.shape[:-1], -1))
        if not keep_given:
            _check_order(tokens, positions)
            # From each row's first position, even if the token that had it was merged away.
            positions = tokens.ordinal + given.where(passed, torch.iinfo(given.dtype).max).amin(dim=1, keepdim=True)
    if anchor is not None:
        last = positions[-3:, :, -1:].amax(dim=0) if positions.ndim == 3 else positions[:, -1:]
        anchor.offset = last + (1 - past - length)
    return positions


def _check_order(tokens: Tokens, positions: Tensor) -> None:
    neighbours = tokens.live[:, 1:] & tokens.live[:, :-1]
    if (neighbours & (positions.diff() <= 0)).any():
        raise InputError("Packed sequences are not supported under AIM. Pass a padded batch instead.")
