"""vLLM's Qwen towers, which pack images and pairs of video frames into one sequence of [patches, 1, width]."""

from functools import partial
from itertools import repeat
from typing import Any

import torch
from torch import Tensor

from aim_tune.export.plugin.encoder.attention import weigh_keys
from aim_tune.export.plugin.seams import intercept_forward
from aim_tune.reduce.patches import merge_patches
from aim_tune.runtime.encoder.call import Call
from aim_tune.runtime.encoder.packed import PatchGrid, enlarged, mergers_of, scaled_grids, shrunk
from aim_tune.runtime.undo import Forward
from analytic.steps.merge import merged_count

_POSITIONS = ("rotary_pos_emb_cos", "rotary_pos_emb_sin")


class PackedEncoder:
    parts = ("patch_embed", "blocks", "merger", "prepare_encoder_metadata")

    def __init__(self) -> None:
        # A worker encodes one batch at a time, and these describe the current one.
        self.call = Call()
        self.grids: list[PatchGrid] = []
        self.layout: dict[str, Any] = {}
        """What vLLM has worked out for the unmerged sequence: its positions, and where its frames and windows start."""
        self.keywords: dict[bool, dict[str, Any]] = {}
        """What the windowed blocks get in place of that, and what the others get."""

    def merge(self, tower: Any, ratio: float) -> None:
        def enter_tower(forward: Forward, kwargs: dict[str, Any]) -> Any:
            self.layout = tower.prepare_encoder_metadata(_grids(kwargs))
            return forward(**kwargs | {"encoder_metadata": self.layout})

        def enter_block(number: int, forward: Forward, kwargs: dict[str, Any]) -> Any:
            if number == 0:
                kwargs["x"] = self._merged(kwargs["x"], ratio)
            is_windowed = kwargs["cu_seqlens"] is not self.layout["cu_seqlens"]
            return forward(**kwargs | self.keywords[is_windowed])

        def enter_merger(forward: Forward, kwargs: dict[str, Any]) -> Any:
            return forward(self.call.restore(kwargs["x"]))

        intercept_forward(tower, enter_tower, "grid_thw", "encoder_metadata")
        for number, block in enumerate(tower.blocks):
            intercept_forward(block, partial(enter_block, number), "x", "cu_seqlens", "max_seqlen", *_POSITIONS)
        for merger in mergers_of(tower):
            intercept_forward(merger, enter_merger, "x")
        weigh_keys(tower.blocks, self.call)

    def downscale(self, tower: Any, ratio: float) -> None:
        fold, patch = tower.spatial_merge_size, tower.patch_embed.patch_size
        mergers = [merger.forward for merger in mergers_of(tower)]

        def enter_tower(forward: Forward, kwargs: dict[str, Any]) -> Tensor:
            self.grids = _grids(kwargs)
            small = scaled_grids(self.grids, fold, ratio)
            # The last block's output, and then each deepstack output: [tokens, patches of a token, width].
            states = forward(**kwargs | {"grid_thw": small}).split(fold**2, dim=1)
            whole = (enlarged(state.flatten(0, 1), small, self.grids, fold) for state in states)
            return torch.cat([merger(state) for merger, state in zip(mergers, whole, strict=True)], dim=1)

        def enter_embedding(forward: Forward, kwargs: dict[str, Any]) -> Any:
            """Not earlier, since the tower may be given the pixels as bytes."""
            return forward(shrunk(kwargs["x"], self.grids, scaled_grids(self.grids, fold, ratio), patch, fold))

        def skip_merger(forward: Forward, kwargs: dict[str, Any]) -> Tensor:
            """The mergers run afterwards. One row for each token lets the tower undo its order of windows."""
            return kwargs["x"][:, 0].unflatten(0, (-1, fold**2))

        intercept_forward(tower, enter_tower, "grid_thw")
        intercept_forward(tower.patch_embed, enter_embedding, "x")
        for merger in mergers_of(tower):
            intercept_forward(merger, skip_merger, "x")

    def _merged(self, hidden: Tensor, ratio: float) -> Tensor:
        """Merge the first block's input within its windows, and note what every block needs."""
        frame_starts = self.layout["cu_seqlens"]
        window_starts = self.layout.get("cu_window_seqlens", frame_starts)
        windows = window_starts.diff().tolist()
        merged = merge_patches(hidden[:, 0], windows, [merged_count(window, ratio) for window in windows])

        positions = {name: self.layout[name][merged.origin] for name in _POSITIONS}
        for is_windowed, starts in ((True, window_starts), (False, frame_starts)):
            kept = torch.searchsorted(merged.origin, starts.long()).to(starts)
            self.keywords[is_windowed] = positions | {"cu_seqlens": kept, "max_seqlen": kept.diff().max().cpu()}
        survivor = merged.survivor
        self.call.log_sizes, self.call.restore = repeat(merged.sizes.log()[None]), lambda state: state[survivor]
        return merged.hidden[:, None]


def _grids(kwargs: dict[str, Any]) -> list[PatchGrid]:
    """vLLM passes a tensor to some towers, and lists to others."""
    return torch.as_tensor(kwargs["grid_thw"]).tolist()
