"""Enter the language model with a merged prompt, and leave it in the caller's coordinates."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache

from aim_tune.config import AimConfig
from aim_tune.runtime.cache import ThinnedLayer, thin
from aim_tune.runtime.descent import Descent
from aim_tune.runtime.families import family_of
from aim_tune.runtime.layers import NO_MASK, LayerKinds, check_kernel
from aim_tune.runtime.prompt import Prompt, find_frames
from aim_tune.runtime.tokens import Tokens, merge_prompt
from aim_tune.runtime.trunk import Trunk
from analytic.errors import InputError


def run_decoder(
    model: Any,
    config: AimConfig,
    kinds: LayerKinds,
    trunk: Trunk | None,
    prompt: Prompt,
    forward: Callable[..., Any],
    kwargs: dict[str, Any],
) -> Any:
    text_config, family = model.get_decoder().config, family_of(model)
    embeds, positions = kwargs["inputs_embeds"], kwargs.get("position_ids")
    batch, length, width = embeds.shape
    prunes_windows = config.l1 is not None and any(kinds.windows)
    check_kernel(text_config._attn_implementation, needs_mask=prompt.bidirectional or prunes_windows)

    cache = kwargs.get("cache")
    if cache is None and (text_config.use_cache if kwargs.get("use_cache") is None else kwargs["use_cache"]):
        cache = kwargs["cache"] = DynamicCache(config=text_config)
    past = 0 if cache is None else cache.get_seq_length(kinds.linear.index(False))
    mask = None if prompt.mask is None else prompt.mask.to(embeds.device, torch.bool)
    if mask is not None and mask.shape[1] != past + length:
        raise InputError(f"The attention mask must cover {past} cached and {length} new tokens, not {mask.shape[1]}.")
    live = embeds.new_ones((batch, length), dtype=torch.bool) if mask is None else mask[:, past:]

    deepstack: tuple[Tensor, ...] = ()
    if prompt.media:
        if trunk is not None and config.merging in trunk.merged:
            tokens, features = trunk.merged[config.merging]
        else:
            voters = live if prompt.answer is None else live & ~prompt.answer.to(live.device)
            frames = find_frames(model, prompt, live, embeds, positions)
            # Labels that cover the media, as in training on the whole sequence, mark no answer.
            voters = voters | live & (torch.from_numpy(frames >= 0).to(live.device) & ~voters).any(1, keepdim=True)
            tokens, features = merge_prompt(embeds, _deepstack(kwargs), frames, live, voters, *config.merging)
            if trunk is not None:
                trunk.note_prompt(embeds, frames)
        if trunk is not None:
            trunk.merged = {config.merging: (tokens, features)}
        kwargs["inputs_embeds"], deepstack = features[..., :width], features.split(width, dim=-1)[1:]
        kwargs.pop("deepstack_visual_embeds", None)
        if (
            past
            and batch > 1
            and any(kinds.linear)
            and len({*zip(tokens.text_counts, tokens.visual_counts, strict=True)}) > 1
        ):
            raise InputError(
                "Linear attention cannot skip the padding that new media of unequal length would leave in the middle "
                "of these conversations. Run such a turn one conversation at a time."
            )
    else:
        tokens = _text(live, has_padding=mask is not None and length > 1)

    anchor = None
    if cache is not None:
        if not isinstance(cache.layers and cache.layers[kinds.linear.index(False)], ThinnedLayer):
            thin(cache, kinds.windows, None if mask is None else mask[:, :past])
        anchor = cache.layers[kinds.linear.index(False)]
    kwargs["position_ids"] = _positions(tokens, positions, past, length, anchor, family.mrope and bool(prompt.media))
    kwargs["attention_mask"] = NO_MASK

    descent = Descent(
        config, kinds, text_config._attn_implementation, tokens, length, deepstack, prompt.bidirectional, trunk
    )
    output = forward(**kwargs, aim_descent=descent)
    if isinstance(output, tuple):
        return (descent.restore(output[0]), *output[1:])
    output.last_hidden_state = descent.restore(output.last_hidden_state)
    return output


def _text(live: Tensor, has_padding: bool) -> Tokens:
    """A call with no media, such as a decoding step. Nothing is removed, and one token costs no wait for the device."""
    batch, length = live.shape
    column = torch.arange(length, device=live.device).expand(batch, length)
    counts = tuple(live.sum(dim=1).tolist()) if has_padding else (length,) * batch
    ordinal = live.cumsum(dim=1) - 1 if has_padding else column
    return Tokens(column, column, ordinal, live, torch.zeros_like(live), live, column, counts, (0,) * batch)


def _deepstack(kwargs: dict[str, Any]) -> Tensor | None:
    """Qwen3-VL's features for its first layers, side by side as [batch, tokens, layers × width]."""
    if not (levels := kwargs.get("deepstack_visual_embeds")):
        return None
    embeds = kwargs["inputs_embeds"]
    features = torch.cat([level.to(embeds) for level in levels], dim=-1)
    where = kwargs["visual_pos_masks"].to(embeds.device)[..., None]
    return embeds.new_zeros(*embeds.shape[:2], features.shape[-1]).masked_scatter_(where, features)


def _positions(
    tokens: Tokens, given: Tensor | None, past: int, length: int, anchor: ThinnedLayer | None, keep_given: bool
) -> Tensor:
    """Number the tokens on from the cache as if the prompt were shorter, or let each keep its M-RoPE position.

    Later calls count on from the cache, not from the offset that Qwen keeps on the model, which threads would share.
    """
    column, live = tokens.column, tokens.live
    if anchor is not None and anchor.offset is not None and not (keep_given and given is not None):
        positions = tokens.ordinal + (anchor.offset.to(live.device) + past)
    else:
        given = (torch.arange(past, past + length)[None] if given is None else given).to(live.device)
        given = given.expand(*given.shape[:-2], len(live), length)
        positions = given.gather(-1, column.expand(*given.shape[:-1], -1))
        if not keep_given:
            if (positions.diff() <= 0).logical_and(live[:, 1:] & live[:, :-1]).any():
                raise InputError("Packed sequences are not supported under AIM. Pass a padded batch instead.")
            start = (positions - tokens.ordinal).masked_fill(~live, torch.iinfo(positions.dtype).max).amin(1, True)
            positions = tokens.ordinal + start
    if anchor is not None:
        last = positions[-3:, :, -1:].amax(dim=0) if positions.ndim == 3 else positions[:, -1:]
        anchor.offset = last + (1 - past - length)
    return positions
