"""Towers that encode tiles of one size, each on its own, such as SigLIP and CLIP."""

from contextlib import ExitStack
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import adaptive_max_pool2d, pad

from aim_tune.reduce.patches import enlarge, merge_patches, shrink, shrink_positions
from aim_tune.reduce.ward import Members
from aim_tune.runtime.encoder.attention import weigh_keys
from aim_tune.runtime.encoder.call import UNSEEN, Call, current_call, run_tower
from aim_tune.runtime.undo import Forward, wrap
from analytic.families.towers import TowerType
from analytic.steps.encode import scaled_side
from analytic.steps.merge import merged_count

_MASK = "patch_attention_mask"


@dataclass(frozen=True)
class TiledTower:
    kind: TowerType

    def merge(self, undo: ExitStack, tower: Any, ratio: float) -> None:
        def enter_tower(forward: Forward, kwargs: dict[str, Any]) -> Any:
            return run_tower(Call(live=kwargs.get(_MASK)), forward, kwargs)

        def enter_blocks(forward: Forward, kwargs: dict[str, Any]) -> Any:
            kwargs[self.kind.blocks_input] = self.merged(kwargs[self.kind.blocks_input], ratio, current_call())
            kwargs.pop("attention_mask", None)
            return forward(**kwargs)

        wrap(undo, tower, "forward", enter_tower)
        wrap(undo, tower.encoder, "forward", enter_blocks)
        weigh_keys(undo, [module for module in tower.encoder.modules() if hasattr(module, "q_proj")])

    def downscale(self, undo: ExitStack, tower: Any, ratio: float) -> None:
        patch = tower.config.patch_size
        height, width = (patch, patch) if isinstance(patch, int) else patch

        def enter_tower(forward: Forward, kwargs: dict[str, Any]) -> Any:
            call = Call()
            pixels = kwargs["pixel_values"] = self.shrunk(kwargs["pixel_values"], (height, width), ratio, call)
            if kwargs.get(_MASK) is not None:
                small = pixels.shape[2] // height, pixels.shape[3] // width
                kwargs[_MASK] = adaptive_max_pool2d(kwargs[_MASK].float(), small).bool()
            if self.kind.asks_to_interpolate:
                kwargs["interpolate_pos_encoding"] = True
            return run_tower(call, forward, kwargs)

        wrap(undo, tower, "forward", enter_tower)
        if self.kind.rounds_positions:
            _interpolate_positions(undo, tower.embeddings)

    def shrunk(self, pixels: Tensor, patch: tuple[int, int], ratio: float, call: Call) -> Tensor:
        """Resize [tiles, channels, height, width] to fewer patches, and tell `call` the way back."""
        height, width = patch
        rows, columns = pixels.shape[2] // height, pixels.shape[3] // width
        small = scaled_side(rows, ratio), scaled_side(columns, ratio)

        def restore(hidden: Tensor) -> Tensor:
            grid = enlarge(hidden[:, self.kind.class_tokens :].unflatten(1, small), rows, columns)
            return self._after_class_tokens(hidden, grid.flatten(1, 2))

        call.restore = restore
        covered = pixels[..., : rows * height, : columns * width]  # SigLIP's 27 patches cover 378 of 384 pixels.
        return shrink(covered, small[0] * height, small[1] * width)

    def merged(self, hidden: Tensor, ratio: float, call: Call) -> Tensor:
        """Merge [tiles, tokens, width], and tell `call` the sizes and the way back."""
        patches = hidden[:, self.kind.class_tokens :]
        tiles, count, _ = patches.shape
        keep = merged_count(count, ratio)
        merged = merge_patches(patches.flatten(0, 1), [count] * tiles, [keep] * tiles)
        sizes = merged.sizes
        if call.live is not None:
            sizes = Members(merged.survivor[None], tiles * keep).add(call.live.reshape(1, -1, 1).to(sizes))
        log_sizes = sizes.view(tiles, keep).log().clamp_min(UNSEEN)

        def restore(hidden: Tensor) -> Tensor:
            whole = hidden[:, self.kind.class_tokens :].flatten(0, 1).index_select(0, merged.survivor.to(hidden.device))
            return self._after_class_tokens(hidden, whole.unflatten(0, (tiles, count)))

        call.log_sizes, call.restore = repeat(pad(log_sizes, (self.kind.class_tokens, 0))), restore
        return self._after_class_tokens(hidden, merged.hidden.unflatten(0, (tiles, keep)))

    def _after_class_tokens(self, hidden: Tensor, patches: Tensor) -> Tensor:
        return torch.cat([hidden[:, : self.kind.class_tokens], patches], dim=1) if self.kind.class_tokens else patches


def _interpolate_positions(undo: ExitStack, embeddings: Any) -> None:
    """SmolVLM's encoder leans on a few positions in its last column, and loses much without them."""

    def enter_embeddings(forward: Forward, kwargs: dict[str, Any]) -> Any:
        current_call().live = kwargs[_MASK]
        return forward(**kwargs)

    def look_up(forward: Forward, kwargs: dict[str, Any]) -> Tensor:
        live, places = current_call().live, kwargs["input"]
        assert live is not None
        table = forward(torch.arange(embeddings.num_positions, device=places.device))
        # A padded tile's positions are rounded without this step too, so they stay that way.
        unpadded = live.flatten(1).all(dim=1).to(table.device)
        return torch.where(unpadded[:, None, None], shrink_positions(table, *live.shape[1:]), forward(places))

    wrap(undo, embeddings, "forward", enter_embeddings)
    wrap(undo, embeddings.position_embedding, "forward", look_up)
