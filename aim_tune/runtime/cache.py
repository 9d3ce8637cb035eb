"""A KV cache whose layers hold only their survivors, yet report the length that the caller knows."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer, LinearAttentionLayer

from aim_tune.reduce.attention import Visibility
from analytic.errors import InputError


class ThinnedLayer(DynamicLayer):
    """One attention layer's keys and values, with what the next call needs to mask them."""

    def __init__(self, window: int | None) -> None:
        super().__init__()
        self.window = window
        self.is_sliding = window is not None
        self.length = 0
        """Every token that the caller has passed, removed or not."""
        self.croppable = 0
        """The trailing tokens that are stored one for one."""
        self.holes = 0
        """At least as many as the padding slots that follow a live token."""
        self.live: Tensor | None = None
        self.places: Tensor | None = None
        self.offset: Tensor | None = None
        """[batch, 1]: the next position less `length`. Only the first attention layer has it."""
        self.admitted = False

    @classmethod
    def adopt(cls, stock: Any, window: int | None, mask: Tensor | None) -> "ThinnedLayer":
        """Take over a stock layer, which may hold earlier turns of text. `mask` [batch, past] marks their padding."""
        layer = cls(window)
        if length := stock.get_seq_length():
            layer.lazy_initialization(stock.keys, stock.values)
            layer.keys, layer.values, layer.length = stock.keys, stock.values, length
            live = stock.keys.new_ones((len(stock.keys), length), dtype=torch.bool) if mask is None else mask.bool()
            layer.croppable = layer.stored
            layer.live = None if live.all() else live[:, -layer.stored :]
            layer.holes = 0 if layer.live is None else layer.stored
            layer.places = None if window is None else (live.cumsum(dim=1) - 1)[:, -layer.stored :]
        return layer

    @property
    def stored(self) -> int:
        return self.keys.shape[-2] if self.is_initialized else 0

    def admit(self, live: Tensor, padded: bool, ordinal: Tensor, length: int, blocks: Tensor | None) -> Visibility:
        """Get ready for new tokens that stand for `length` of the caller's, and say what they may see."""
        past, new = self.stored, live.shape[1]
        if self.live is not None:
            self.live = torch.cat([self.live, live.to(self.live.device)], dim=1)
        elif padded:
            self.live = torch.nn.functional.pad(live, (past, 0), value=True)
        if self.places is not None:
            self.places = torch.cat([self.places, self.places[:, -1:] + 1 + ordinal.to(self.places.device)], dim=1)
        elif self.window is not None:
            self.places = ordinal
        if padded:
            self.holes += new
        self.length += length
        self.croppable = self.croppable + new if new == length else 0
        self.admitted = True
        window = self.window if self.window is not None and self.length > self.window else None
        return Visibility(past, self.live, window, self.places, blocks)

    def update(self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        if not self.admitted:
            raise _outside()
        self.admitted = False
        keys, values = super().update(key_states, value_states)
        if self.window is not None and (excess := self.stored - (self.window - 1 + self.holes)) > 0:
            self._keep(slice(excess, None))
            self.croppable = 0
        return keys, values

    def get_seq_length(self) -> int:
        return self.length

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        raise _outside()

    def crop(self, tokens_to_remove: int) -> None:
        if not -self.croppable <= tokens_to_remove <= 0:
            raise InputError(
                f"A reduced cache can drop only the {self.croppable} tokens that followed its last media. "
                "Give their number as a negative integer."
            )
        if tokens_to_remove:
            self._keep(slice(None, tokens_to_remove))
            self.length += tokens_to_remove
            self.croppable += tokens_to_remove

    def reset(self) -> None:
        self.__dict__ = ThinnedLayer(self.window).__dict__

    def reorder_cache(self, beam_idx: Tensor) -> None:
        self._each(lambda tensor: tensor.index_select(0, beam_idx.to(tensor.device)))

    def batch_select_indices(self, indices: Tensor) -> None:
        self._each(lambda tensor: tensor[indices.to(tensor.device)])

    def batch_repeat_interleave(self, repeats: int) -> None:
        self._each(lambda tensor: tensor.repeat_interleave(repeats, dim=0))

    def _keep(self, span: slice) -> None:
        self._each(lambda tensor: tensor[:, :, span], "keys values")
        self._each(lambda tensor: tensor[:, span], "live places")

    def _each(self, change: Callable[[Tensor], Tensor], names: str = "keys values live places offset") -> None:
        for name in names.split():
            if (tensor := getattr(self, name)) is not None:
                setattr(self, name, change(tensor))


def is_thinned(cache: Any) -> bool:
    return any(isinstance(layer, ThinnedLayer) for layer in getattr(cache, "layers", ()))


def check_cache(cache: Any) -> None:
    plain = (DynamicLayer, DynamicSlidingWindowLayer, LinearAttentionLayer, ThinnedLayer)
    if cache is not None and (
        not isinstance(cache, DynamicCache)
        or cache.offloading
        or any(
            type(layer) not in plain and not empty for layer, empty in zip(cache.layers, cache.is_dummy, strict=True)
        )
    ):
        raise InputError(
            f"Layers hold different numbers of tokens under AIM, which this {type(cache).__name__} cannot do: static, "
            "quantized, offloaded and paged caches are not supported. Use the default dynamic cache."
        )


def thin(cache: DynamicCache, windows: list[int | None], mask: Tensor | None) -> None:
    """Swap the cache's attention layers for ours. `mask` [batch, past] marks the padding in what it holds."""
    cache.layers += [DynamicLayer() for _ in windows[len(cache.layers) :]]
    for number, (layer, window) in enumerate(zip(cache.layers, windows, strict=True)):
        if not isinstance(layer, LinearAttentionLayer | ThinnedLayer) and not cache.is_dummy[number]:
            cache.layers[number] = ThinnedLayer.adopt(layer, window, mask)


def _outside() -> InputError:
    return InputError(
        "This cache was filled under `apply` and holds fewer tokens than it reports. Use it inside `apply`."
    )
