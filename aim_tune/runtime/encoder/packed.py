"""Qwen's tower, which packs images of any size and pairs of video frames into one sequence of patches.

The patches of one LLM token, a square of `fold` × `fold`, stand together in that sequence.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from transformers.utils.generic import is_flash_attention_requested
from transformers.vision_utils import get_vision_window_index

from aim_tune.reduce.patches import enlarge, merge_patches, shrink
from aim_tune.runtime.encoder.attention import weigh_keys
from aim_tune.runtime.encoder.call import Call, current_call, run_tower
from aim_tune.runtime.undo import Forward, wrap
from analytic.steps.encode import scaled_side
from analytic.steps.merge import merged_count

PatchGrid = list[int]
"""The frames, rows and columns of the patches of one image or video."""


@dataclass
class _MergedCall(Call):
    frames: list[int] = field(default_factory=list)
    windows: list[int] = field(default_factory=list)
    """The patches of each frame, and of each window. Without windowed blocks, a frame is one window."""
    blocks: dict[bool, tuple[dict[str, Any], Sequence[Tensor]]] = field(default_factory=dict)
    """The keywords and log sizes of the windowed blocks, and of the others."""


class PackedTower:
    def merge(self, undo: ExitStack, tower: Any, ratio: float) -> None:
        def enter_tower(forward: Forward, kwargs: dict[str, Any]) -> Any:
            grids = kwargs["grid_thw"].tolist()
            frames = [rows * columns for count, rows, columns in grids for _ in range(count)]
            windows = _windows(tower, grids)[1].diff().tolist() if _has_windows(tower) else frames
            call = _MergedCall(frames=frames, windows=windows, last_is_whole=_folds_first(tower))
            return run_tower(call, forward, kwargs)

        def enter_block(number: int, forward: Forward, kwargs: dict[str, Any]) -> Any:
            call = current_call()
            assert isinstance(call, _MergedCall)
            if number == 0:
                kwargs["hidden_states"] = _merged(tower, ratio, call, kwargs)
            keywords, log_sizes = call.blocks[_has_windows(tower) and number not in tower.fullatt_block_indexes]
            call.log_sizes = iter(log_sizes)
            return forward(**kwargs | keywords)

        def enter_merger(forward: Forward, kwargs: dict[str, Any]) -> Any:
            (hidden,) = kwargs.values()
            return forward(current_call().restore(hidden))

        wrap(undo, tower, "forward", enter_tower)
        for number, block in enumerate(tower.blocks):
            wrap(undo, block, "forward", partial(enter_block, number))
        for merger in mergers_of(tower):
            wrap(undo, merger, "forward", enter_merger)
        weigh_keys(undo, [block.attn for block in tower.blocks])

    def downscale(self, undo: ExitStack, tower: Any, ratio: float) -> None:
        """The smaller grid gets its own rotary positions, because this tower was trained on grids of every size."""
        fold, mergers = tower.spatial_merge_size, [merger.forward for merger in mergers_of(tower)]

        def enter_tower(forward: Forward, kwargs: dict[str, Any]) -> Any:
            grids = kwargs["grid_thw"].tolist()
            small = scaled_grids(grids, fold, ratio)

            def restore(hidden: Tensor) -> Tensor:
                if not _has_windows(tower):
                    return enlarged(hidden, small, grids, fold)
                in_rows = _reordered(hidden, _windows(tower, small)[0].argsort())
                return _reordered(enlarged(in_rows, small, grids, fold), _windows(tower, grids)[0])

            # Any other keyword that a processor has worked out describes the larger grid.
            options = {name: value for name, value in kwargs.items() if name.startswith(("output_", "return_"))}
            options["hidden_states"] = shrunk(kwargs["hidden_states"], grids, small, tower.config.patch_size, fold)
            options["grid_thw"] = kwargs["grid_thw"].new_tensor(small)
            outputs = run_tower(Call(restore=restore), forward, options)

            states = [outputs.pooler_output, *getattr(outputs, "deepstack_features", ())]
            outputs.pooler_output, *deepstack = (
                merger(enlarged(state.flatten(0, 1), small, grids, fold))
                for merger, state in zip(mergers, states, strict=False)
            )
            if deepstack:
                outputs.deepstack_features = deepstack
            return outputs

        def skip_merger(forward: Forward, kwargs: dict[str, Any]) -> Tensor:
            """The mergers run afterwards. One row for each token lets the tower undo its order of windows."""
            (hidden,) = kwargs.values()
            tokens: Tensor = hidden.unflatten(0, (-1, fold**2))
            return tokens

        wrap(undo, tower, "forward", enter_tower)
        for merger in mergers_of(tower):
            wrap(undo, merger, "forward", skip_merger)


def _merged(tower: Any, ratio: float, call: _MergedCall, kwargs: dict[str, Any]) -> Tensor:
    """Merge the first block's input within its windows, and tell `call` what every block needs."""
    hidden, keeps = kwargs["hidden_states"], [merged_count(window, ratio) for window in call.windows]
    merged = merge_patches(hidden, call.windows, keeps)
    positions = tuple(each[merged.origin.to(each.device)] for each in kwargs["position_embeddings"])
    log_sizes = merged.sizes.log()[None]

    # Where each sequence starts, before merging and after.
    starts = dict(zip(accumulate(call.windows, initial=0), accumulate(keeps, initial=0), strict=True))
    for windowed, lengths in ((True, call.windows), (False, call.frames)):
        edges = torch.tensor([starts[start] for start in accumulate(lengths, initial=0)], device="cpu")
        kept = edges.diff().tolist()
        keywords = {"cu_seqlens": edges.to(kwargs["cu_seqlens"]), "max_seqlen": max(kept)}
        # Flash attention takes all the sequences at once, and other kernels take one after the other.
        runs = [log_sizes] if is_flash_attention_requested(tower.config) else log_sizes.split(kept, dim=1)
        call.blocks[windowed] = (keywords | {"position_embeddings": positions}, runs)

    patches = len(hidden)

    def restore(state: Tensor) -> Tensor:
        if len(state) == patches:  # The first block's input is recorded before it is merged.
            return state
        return state.index_select(0, merged.survivor.to(state.device))

    call.restore = restore
    return merged.hidden


def mergers_of(tower: Any) -> list[Any]:
    """The projectors of the last block's output and then of each deepstack output, in the order of the blocks."""
    if _folds_first(tower):
        return [tower.post_layernorm]
    layers = getattr(tower, "deepstack_visual_indexes", [])
    return [tower.merger, *(tower.deepstack_merger_list[layers.index(layer)] for layer in sorted(layers))]


def _folds_first(tower: Any) -> bool:
    """GLM's projection starts outside its merger, with a norm and a convolution that needs the whole grid."""
    return hasattr(tower, "downsample")


def _has_windows(tower: Any) -> bool:
    return hasattr(tower, "fullatt_block_indexes")


def _windows(tower: Any, grids: list[PatchGrid]) -> tuple[Tensor, Tensor]:
    """The tokens in the order of their windows, and the patch at which each window starts."""
    sizes = tower.spatial_merge_size, tower.window_size, tower.patch_size
    return get_vision_window_index(torch.tensor(grids, device="cpu"), *sizes)


def _reordered(hidden: Tensor, tokens: Tensor) -> Tensor:
    return hidden.unflatten(0, (len(tokens), -1))[tokens.to(hidden.device)].flatten(0, 1)


def scaled_grids(grids: list[PatchGrid], fold: int, ratio: float) -> list[PatchGrid]:
    """Each grid with its area scaled to the share `ratio`, in whole tokens."""
    return [[count, *(fold * scaled_side(side // fold, ratio) for side in sides)] for count, *sides in grids]


def shrunk(pixels: Tensor, grids: list[PatchGrid], small: list[PatchGrid], patch: int, fold: int) -> Tensor:
    """Resize [patches, channels × frames × patch × patch]."""
    parts = []
    for image, (count, rows, columns) in zip(_unpacked(pixels, grids, fold), small, strict=True):
        planes = image.unflatten(3, (-1, patch, patch)).permute(0, 3, 1, 4, 2, 5).flatten(4, 5).flatten(2, 3)
        planes = shrink(planes, rows * patch, columns * patch).reshape(count, -1, rows, patch, columns, patch)
        parts.append(_packed(planes.permute(0, 2, 4, 1, 3, 5).flatten(3), fold))
    return torch.cat(parts)


def enlarged(hidden: Tensor, small: list[PatchGrid], grids: list[PatchGrid], fold: int) -> Tensor:
    images = zip(_unpacked(hidden, small, fold), grids, strict=True)
    return torch.cat([_packed(enlarge(image, rows, columns), fold) for image, (_, rows, columns) in images])


def _unpacked(sequence: Tensor, grids: list[PatchGrid], fold: int) -> list[Tensor]:
    """From [patches, width] to [frames, rows, columns, width] for each image or video."""
    parts = sequence.split([count * rows * columns for count, rows, columns in grids])
    return [
        part.reshape(count, rows // fold, columns // fold, fold, fold, -1)
        .transpose(2, 3)
        .reshape(count, rows, columns, -1)
        for part, (count, rows, columns) in zip(parts, grids, strict=True)
    ]


def _packed(image: Tensor, fold: int) -> Tensor:
    return image.unflatten(2, (-1, fold)).unflatten(1, (-1, fold)).transpose(2, 3).flatten(0, 4)
