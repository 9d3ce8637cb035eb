"""One forward call's state on its way through the layers: merge, then cut, mask, run, and hand on."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from aim_tune.config import AimConfig
from aim_tune.reduce.attention import LayerAttention, Visibility
from aim_tune.reduce.prune import best_visual, take
from aim_tune.reduce.rank import RANKERS
from aim_tune.runtime.cache import ThinnedLayer
from aim_tune.runtime.layers import LayerKinds, kernel_mask
from aim_tune.runtime.prompt import Prompt, find_frames, find_voters
from aim_tune.runtime.tokens import Tokens, merge_prompt
from analytic.errors import InputError


class ForwardState:
    """It travels as a keyword argument, so calls cannot meet or outlive it. A subclass may watch or skip its work."""

    def __init__(self, model: Any, config: AimConfig, kinds: LayerKinds, prompt: Prompt) -> None:
        self.model, self.config, self.kinds, self.prompt = model, config, kinds, prompt
        self.kernel = model.get_decoder().config._attn_implementation
        self.attention: LayerAttention | None = None
        """The latest attention over these very tokens, if a cut may need it."""
        self.scores: Tensor | None = None
        """The scores of the last cut, which linear-attention layers reuse because they have none of their own."""
        self.visibility = Visibility()
        self.seen: dict[int | None, Visibility] = {}
        """What the latest layer with each window, and with keys of its own, saw."""
        self.masks: dict[int | None, Tensor | None] = {}
        self.records = False

    def merge(self, embeds: Tensor, live: Tensor, arguments: dict[str, Any]) -> tuple[Tokens, Tensor]:
        """The first layer's tokens and their features, from the decoder's `arguments`."""
        self.frames = find_frames(self.model, self.prompt, live, embeds, arguments.get("position_ids"))
        voters = find_voters(self.prompt, live, self.frames)
        return merge_prompt(embeds, _deepstack(arguments), self.frames, live, voters, self.config)

    def start(self, tokens: Tokens, length: int, deepstack: list[Tensor]) -> None:
        """Work out each layer's counts for `tokens`, which stand for `length` of the caller's."""
        self.first = self.tokens = tokens
        self.length, self.deepstack = length, deepstack
        layers = len(self.kinds.linear)
        self.counts = [tokens.visual_counts] * layers
        self.ranked_cuts: set[int] = set()
        if any(tokens.visual_counts):
            rows = [self.config.tokens_per_layer(count, layers) for count in tokens.visual_counts]
            counts = self.counts = list(zip(*rows, strict=True))
            self.ranked_cuts = {n for n in range(1, layers) if any(counts[n]) and counts[n] != counts[n - 1]}
            self.device_counts = torch.tensor(counts, device=tokens.live.device)

    def run_layer(self, number: int, forward: Callable[..., Tensor], hidden: Tensor, kwargs: dict[str, Any]) -> Tensor:
        """Run the layer `number`, counted from 0, on the tokens that the schedule gives it."""
        if self.counts[number] != self.tokens.visual_counts:
            hidden = take(hidden, self._cut(number))
        tokens = self.tokens
        if tokens is not self.first:
            kwargs["position_embeddings"] = tuple(take(part, tokens.slot) for part in kwargs["position_embeddings"])
        # Flash attention would read gaps in the positions as the borders of packed sequences.
        positions, kwargs["position_ids"] = kwargs.get("position_ids"), None
        if self.kinds.reads_positions:
            kwargs["position_ids"] = self._present(positions).clamp_min(0)  # padding may count back from 0
        if kwargs.get("per_layer_input") is not None:
            kwargs["per_layer_input"] = self._present(kwargs["per_layer_input"])
        cache = kwargs.get("cache")
        store = None if cache is None else cache.layers[number]
        if self.kinds.linear[number]:
            kwargs["attention_mask"] = tokens.live if tokens.padded else None
        elif self.kinds.shared[number]:
            seen = self.seen[self.kinds.windows[number]]
            kwargs["attention_mask"] = kernel_mask(self.kernel, seen, hidden, tokens.live.shape[1])
        else:
            kwargs["attention_mask"] = self._mask(number, store, hidden)
            kwargs["aim_state"] = self
            self.attention, self.records = None, self.is_read(number)

        hidden = forward(hidden, **kwargs)

        if self.kinds.linear[number] and store is not None and hidden.shape[1] != self.length:
            store.cumulative_length_linear.add_(self.length - hidden.shape[1])
        if number < len(self.deepstack):
            hidden = hidden + take(self.deepstack[number], tokens.slot).to(hidden.device)
        return hidden

    def record(self, queries: Tensor, keys: Tensor, scale: float | None) -> None:
        """Called with each attention layer's post-RoPE queries and keys."""
        if self.records:
            roles = (each.to(queries.device) for each in (self.tokens.voters, self.tokens.visual, self.tokens.ordinal))
            scale = queries.shape[-1] ** -0.5 if scale is None else scale
            self.attention = LayerAttention(queries, keys, scale, self.visibility, *roles)

    def restore(self, hidden: Tensor) -> Tensor:
        """Spread the last layer's output over the caller's columns, with zeros for the tokens that are gone."""
        if hidden.shape[1] == self.length and self.tokens is self.first and not any(self.first.visual_counts):
            return hidden
        # Layers that share their keys run only on the last tokens, whose logits were asked for.
        column, live = (
            each[:, -hidden.shape[1] :].to(hidden.device) for each in (self.tokens.column, self.tokens.live)
        )
        full = hidden.new_zeros(len(hidden), self.length, hidden.shape[-1])
        full[torch.arange(len(hidden), device=hidden.device)[:, None], column] = hidden.where(live[..., None], 0)
        return full

    def is_read(self, number: int) -> bool:
        """Whether a cut comes after this attention layer and before the next one has run."""
        for later in range(number + 1, len(self.counts)):
            if later in self.ranked_cuts or not self.kinds.linear[later]:
                return later in self.ranked_cuts
        return False

    def _present(self, values: Any) -> Any:
        """Of the first layer's [batch, tokens, ...], the part for the tokens that are left."""
        return values if self.tokens is self.first else take(values, self.tokens.slot)

    def _cut(self, number: int) -> Tensor:
        tokens = self.tokens
        keep = torch.zeros_like(tokens.visual)
        if number in self.ranked_cuts:
            if self.attention is not None:
                self.scores = self._rank(self.attention).to(keep.device)
            # Before any attention layer has run, every score ties.
            scores = keep if self.scores is None else self.scores
            keep = best_visual(scores, tokens.visual, tokens.ordinal, self.device_counts[number])
        self.tokens, index = tokens.only(keep, self.counts[number])
        self.scores = None if self.scores is None else self.scores.gather(1, index)
        self.attention = None
        self.masks.clear()
        return index

    def _rank(self, attention: LayerAttention) -> Tensor:
        ranker = self.config.ranker
        with torch.no_grad(), torch.autocast(attention.queries.device.type, enabled=False):
            scores = (RANKERS[ranker] if isinstance(ranker, str) else ranker)(attention)
        if not isinstance(scores, Tensor) or scores.shape != attention.visual.shape:
            got = tuple(scores.shape) if isinstance(scores, Tensor) else type(scores).__name__
            raise InputError(f"A ranker must return a tensor of {tuple(attention.visual.shape)} scores, not {got}.")
        return scores

    def _mask(self, number: int, store: ThinnedLayer | None, hidden: Tensor) -> Tensor | None:
        tokens, window = self.tokens, self.kinds.windows[number]
        both_ways = self.prompt.bidirectional and self.kinds.bidirectional[number]
        blocks = tokens.block if both_ways and any(tokens.visual_counts) else None
        store = ThinnedLayer(window) if store is None else store
        self.visibility = store.admit(tokens.live, tokens.padded, tokens.ordinal, self.length, blocks)
        self.seen[window] = self.visibility
        if self.visibility.past:
            return kernel_mask(self.kernel, self.visibility, hidden, hidden.shape[1])
        if window not in self.masks:
            self.masks[window] = kernel_mask(self.kernel, self.visibility, hidden, hidden.shape[1])
        return self.masks[window]


def _deepstack(kwargs: dict[str, Any]) -> Tensor | None:
    """The features that are added to the first layers, side by side as [batch, tokens, layers × width]."""
    if not (levels := kwargs.get("deepstack_visual_embeds")):
        return None
    embeds = kwargs["inputs_embeds"]
    features = torch.cat([level.to(embeds) for level in levels], dim=-1)
    where = kwargs["visual_pos_masks"].to(embeds.device)[..., None]
    return embeds.new_zeros(*embeds.shape[:2], features.shape[-1]).masked_scatter_(where, features)
