"""Towers that take a grid of any shape and run all their blocks in one module: Pixtral, SigLIP 2 and Gemma 4's."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

import torch
from torch import Tensor

from aim_tune.reduce.patches import enlarge, merge_patches, shrink
from aim_tune.runtime.encoder.attention import weigh_keys
from aim_tune.runtime.encoder.call import UNSEEN, Call, current_call, run_tower
from aim_tune.runtime.encoder.layouts import Layout, Sides
from aim_tune.runtime.undo import Forward, wrap
from analytic.steps.encode import scaled_side
from analytic.steps.merge import merged_count


@dataclass
class _GriddedCall(Call):
    pixels: Tensor | None = None
    grids: list[Sides] = field(default_factory=list)


@dataclass(frozen=True)
class _Shortened:
    """What the blocks get in place of the images' patches, one image after the other."""

    hidden: Tensor
    """[patches, width]"""
    places: Tensor
    """[patches, 2]: the row and column of each."""
    log_sizes: Tensor
    lengths: list[int]
    restore: Forward
    """From [patches, width] to the same for all the images' own patches."""


@dataclass(frozen=True)
class GriddedTower:
    layout: Layout

    def merge(self, undo: ExitStack, tower: Any, ratio: float) -> None:
        def shorten(hidden: Tensor, call: _GriddedCall) -> _Shortened:
            lengths = _lengths(call.grids)
            keeps = [merged_count(length, ratio) for length in lengths]
            merged = merge_patches(self.layout.in_a_row(hidden, lengths), lengths, keeps)

            def restore(state: Tensor) -> Tensor:
                return state.index_select(0, merged.survivor.to(state.device))

            places = _places(call.grids, hidden.device)[merged.origin]
            return _Shortened(merged.hidden, places, merged.sizes.log(), keeps, restore)

        self._install(undo, tower, shorten)

    def downscale(self, undo: ExitStack, tower: Any, ratio: float) -> None:
        """The smaller grid gets its own positions, because these towers were trained on grids of every size."""
        patch = tower.config.patch_size

        def shorten(hidden: Tensor, call: _GriddedCall) -> _Shortened:
            assert call.pixels is not None
            grids = call.grids
            small = [(scaled_side(rows, ratio), scaled_side(columns, ratio)) for rows, columns in grids]
            images = zip(self.layout.images(call.pixels, grids, patch), small, strict=True)
            shrunk = [shrink(image[None], rows * patch, columns * patch)[0] for image, (rows, columns) in images]
            places, lengths = _places(small, hidden.device), _lengths(small)

            def restore(state: Tensor) -> Tensor:
                parts = zip(state.split(lengths), small, grids, strict=True)
                return torch.cat([enlarge(part.view(1, *own, -1), *grid).flatten(0, 2) for part, own, grid in parts])

            embedded = self.layout.embed(tower, shrunk, places, small).to(hidden)
            return _Shortened(embedded, places, embedded.new_zeros(len(embedded)), lengths, restore)

        self._install(undo, tower, shorten)

    def _install(self, undo: ExitStack, tower: Any, shorten: Forward) -> None:
        layout, blocks = self.layout, getattr(tower, self.layout.blocks)

        def enter_tower(forward: Forward, kwargs: dict[str, Any]) -> Any:
            grids = layout.grids(kwargs, tower.config.patch_size)
            call = _GriddedCall(last_is_whole=True, pixels=kwargs["pixel_values"], grids=grids)
            return run_tower(call, forward, kwargs)

        def enter_blocks(forward: Forward, kwargs: dict[str, Any]) -> Any:
            call, whole = current_call(), kwargs["inputs_embeds"]
            assert isinstance(call, _GriddedCall)
            short: _Shortened = shorten(whole, call)

            def restore(state: Tensor) -> Tensor:
                restored = short.restore(layout.in_a_row(state, short.lengths))
                return layout.batched(restored, _lengths(call.grids), length=whole.shape[1])

            call.restore, call.log_sizes = restore, repeat(layout.batched(short.log_sizes, short.lengths, UNSEEN))
            hidden = layout.batched(short.hidden, short.lengths)
            keywords = layout.keywords(tower, hidden, short.places, short.lengths)
            outputs = forward(**kwargs | keywords | {"inputs_embeds": hidden})
            outputs.last_hidden_state = restore(outputs.last_hidden_state)
            return outputs

        wrap(undo, tower, "forward", enter_tower)
        wrap(undo, blocks, "forward", enter_blocks)
        weigh_keys(undo, [module for module in blocks.modules() if hasattr(module, "q_proj")])


def _lengths(grids: list[Sides]) -> list[int]:
    return [rows * columns for rows, columns in grids]


def _places(grids: list[Sides], device: torch.device) -> Tensor:
    """[patches, 2]: each patch's row and column in its image."""
    each = [torch.ones(grid, device="cpu").nonzero() for grid in grids]
    return torch.cat(each).to(device)
