"""See what the encoder step does to one item's patches, without running the encoder's blocks."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.image_processing_utils import select_best_resolution
from transformers.vision_utils import get_vision_window_index

from aim_tune.config import AimConfig
from aim_tune.data import Item
from aim_tune.evaluate.evaluator import Evaluator
from aim_tune.evaluate.prompts import conversation
from aim_tune.inputs import prepare
from aim_tune.runtime.encoder.call import current_call
from aim_tune.runtime.patch import apply
from analytic.families.family import Numbers
from analytic.geometry import Visual, shrunk, token_grids
from analytic.shapes import ModelShape
from analytic.tiling import AnyRes, CroppedImage, NativeResolution, SplitImage, WholeImage
from analytic.tiling.square import Grid, tile_grid

_Traced = WholeImage | SplitImage | CroppedImage | AnyRes | NativeResolution


class SeenEnough(Exception):
    """Ends a forward pass of which the rest is not needed."""


def trace_patches(evaluator: Evaluator, item: Item, visual: Visual, config: AimConfig) -> list[dict[str, Any]]:
    """For each of the item's `token_grids`, the fields of `TokenMap` that tell of patches.

    There are none for a tiling whose order of patches is not known here.
    """
    if not isinstance(evaluator.prompts.shape.preprocessing, _Traced):
        return []
    survivor, kept = _patch_survivors(evaluator, item, config)
    found = []
    for grid in _patch_grids(evaluator.prompts.shape, visual, config.image_size):
        fields: dict[str, Any] = {"patches": grid.size, "kept_patches": round(grid.size * kept / len(survivor))}
        if config.encoder_method == "merge":
            _, group, sizes = np.unique(survivor[grid], return_inverse=True, return_counts=True)
            fields |= {"kept_patches": len(sizes), "patch_group_size": sizes[group].tolist()}
        found.append(fields)
    return found


def _patch_survivors(evaluator: Evaluator, item: Item, config: AimConfig) -> tuple[Numbers, int]:
    """The survivor that each patch was merged into, in the processor's order, and how many the blocks get."""
    model, seen = evaluator.model, list[Tensor]()
    tower, tiling = model.get_encoder("image"), evaluator.prompts.shape.preprocessing
    inputs = prepare(evaluator.prompts.processor, conversation(item), config.encoding).to(model.device, model.dtype)

    def note_first_block(_: Any, arguments: tuple[Tensor, ...]) -> None:
        # The step restores the blocks' output to a whole grid. Given their numbers, it shows where each one goes.
        places = arguments[0].shape[:-1]  # [tiles, tokens], or [patches] where they are packed
        numbers = torch.arange(places.numel(), dtype=torch.float32).view(*places, 1)
        seen.extend([numbers[..., 0], current_call().restore(numbers)[..., 0]])
        raise SeenEnough

    queries = next(module for name, module in tower.named_modules() if name.endswith(("q_proj", "qkv")))
    with apply(model, config.encoding), queries.register_forward_pre_hook(note_first_block), suppress(SeenEnough):
        model.base_model(**inputs)
    kept, survivor = seen

    if not isinstance(tiling, NativeResolution):
        class_tokens = survivor.shape[1] - math.isqrt(survivor.shape[1]) ** 2
        kept, survivor = kept[:, class_tokens:], survivor[:, class_tokens:]
    elif tiling.window_tokens:
        grids = inputs["video_grid_thw" if "video_grid_thw" in inputs else "image_grid_thw"].cpu()
        order = get_vision_window_index(grids, tower.spatial_merge_size, tower.window_size, tower.patch_size)[0]
        survivor = survivor.view(len(order), -1)[order.argsort()]
    return survivor.flatten().long().numpy(), kept.numel()


def _patch_grids(shape: ModelShape, visual: Visual, image_size: int | None) -> list[Grid]:
    """As `token_grids`, with each patch's place among those that the encoder gets."""
    tiling = shape.preprocessing
    assert isinstance(tiling, _Traced)
    if isinstance(tiling, NativeResolution):  # the patches of one token stand together
        patches = tiling.patches_per_token
        return [
            tile_grid(patches, *grid.shape) + patches * grid.min() for _, grid in token_grids(shape, visual, image_size)
        ]
    side = math.isqrt(tiling.patches)
    if not isinstance(tiling, AnyRes):
        unpooled = replace(shape, preprocessing=replace(tiling, tokens=side**2))
        return [grid for _, grid in token_grids(unpooled, visual, image_size)]

    one_frame, tiles = [tile_grid(side**2)], 1
    if not (visual.frames and tiling.video_tokens):  # the encoder also gets the canvas's padding, which is cut later
        width, height = shrunk(visual.width, visual.height, image_size)
        down, across = (
            each // tiling.tile_pixels for each in select_best_resolution((height, width), tiling.pinpoints)
        )
        rows, columns = replace(tiling, side=side, max_patches=None).cells(width, height)
        top, left = (down * side - rows) // 2, (across * side - columns) // 2
        one_frame.append(side**2 + tile_grid(side**2, down, across)[top : top + rows, left : left + columns])
        tiles += down * across
    return [grid + frame * tiles * side**2 for frame in range(visual.frames or 1) for grid in one_frame]
