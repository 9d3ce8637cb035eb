"""GLM's tower. It is packed as Qwen's is, but folds patches into tokens before its projector."""

from contextlib import ExitStack
from functools import partial
from typing import Any

from aim_tune.runtime.encoder.call import Call, current_call, run_tower
from aim_tune.runtime.encoder.packed import PackedTower, enlarged, scaled_grids, shrunk
from aim_tune.runtime.undo import Forward, wrap


class GlmTower(PackedTower):
    def downscale(self, undo: ExitStack, tower: Any, ratio: float) -> None:
        fold = tower.spatial_merge_size

        def enter_tower(forward: Forward, kwargs: dict[str, Any]) -> Any:
            grids = kwargs["grid_thw"].tolist()
            small = scaled_grids(grids, fold, ratio)
            # Any other keyword that a processor has worked out describes the larger grid.
            options = {name: value for name, value in kwargs.items() if name.startswith(("output_", "return_"))}
            options["hidden_states"] = shrunk(kwargs["hidden_states"], grids, small, tower.config.patch_size, fold)
            options["grid_thw"] = kwargs["grid_thw"].new_tensor(small)
            restore = partial(enlarged, small=small, grids=grids, fold=fold)
            return run_tower(Call(restore=restore, last_is_whole=True), forward, options)

        def leave_blocks(forward: Forward, kwargs: dict[str, Any]) -> Any:
            return forward(current_call().restore(kwargs["hidden_states"]))

        wrap(undo, tower, "forward", enter_tower)
        wrap(undo, tower.post_layernorm, "forward", leave_blocks)
