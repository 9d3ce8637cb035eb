"""Where the frames lie among the embeddings of one image or video in vLLM. A new family is one row of FAMILIES."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from aim_tune.export.manifest import Manifest
from aim_tune.runtime.families import Numbers
from analytic.schedule import merged_count
from analytic.tiles import grid_tiles
from analytic.tiling import anyres_cells, anyres_grid

SIZE_FIELDS = {"image": ("image_grid_thw", "image_sizes"), "video": ("video_grid_thw",)}


@dataclass(frozen=True)
class Encoded:
    """What both the processor and the model know of one image or video."""

    modality: str
    tokens: int
    size: Sequence[int]
    """The family's field from SIZE_FIELDS, if it has one."""


@dataclass(frozen=True)
class Family:
    stock: str
    """vLLM's own model class, under `vllm.model_executor.models`."""
    frames: Callable[[Encoded, Any], Numbers]
    """From an item and the model's config, each token's frame or tile, counted from 0; -1 is never merged."""
    video: bool = False
    mrope: bool = False
    own_size: bool = False
    """The processor scales every image to a longest edge of its own, which is where the image size goes."""


def _side(config: Any) -> int:
    return config.vision_config.image_size // config.vision_config.patch_size


def _idefics(item: Encoded, config: Any) -> Numbers:
    return np.arange(item.tokens) // (_side(config) // config.scale_factor) ** 2


def _whole(item: Encoded, config: Any) -> Numbers:
    return np.zeros(item.tokens, np.int64)


def _anyres(item: Encoded, config: Any) -> Numbers:
    side = _side(config)
    if item.modality == "video":
        return np.append(np.arange(item.tokens - 1) // math.ceil(side / 2) ** 2, -1)
    height, width = item.size
    most = getattr(config, "vision_aspect_ratio", None)
    grid = anyres_grid(width, height, config.image_grid_pinpoints, config.vision_config.image_size)
    rows, columns = anyres_cells(width, height, grid, side, most and int(most.removeprefix("anyres_max_")))
    lines = np.pad(1 + grid_tiles(rows, columns, side), ((0, 0), (0, 1)), constant_values=-1)
    return np.concatenate([np.zeros(side**2, np.int64), lines.ravel()])


def _qwen(item: Encoded, config: Any) -> Numbers:
    return np.arange(item.tokens) // (item.tokens // item.size[0])


FAMILIES = {
    "idefics3": Family("idefics3.Idefics3ForConditionalGeneration", _idefics, own_size=True),
    "smolvlm": Family("smolvlm.SmolVLMForConditionalGeneration", _idefics, own_size=True),
    "llava": Family("llava.LlavaForConditionalGeneration", _whole),
    "llava_next": Family("llava_next.LlavaNextForConditionalGeneration", _anyres),
    "llava_onevision": Family("llava_onevision.LlavaOnevisionForConditionalGeneration", _anyres, video=True),
    "qwen2_vl": Family("qwen2_vl.Qwen2VLForConditionalGeneration", _qwen, video=True, mrope=True),
    "qwen2_5_vl": Family("qwen2_5_vl.Qwen2_5_VLForConditionalGeneration", _qwen, video=True, mrope=True),
    "qwen3_vl": Family("qwen3_vl.Qwen3VLForConditionalGeneration", _qwen, video=True, mrope=True),
    "qwen3_vl_moe": Family("qwen3_vl_moe.Qwen3VLMoeForConditionalGeneration", _qwen, video=True, mrope=True),
}


def merged_length(frames: Numbers, ratio: float) -> int:
    sizes = np.bincount(frames[frames >= 0]).tolist()
    return sum(merged_count(size, ratio) for size in sizes) + int(np.count_nonzero(frames < 0))


def architecture(manifest: Manifest) -> str:
    return f"Aim{manifest.id.removeprefix('aim-')}ForConditionalGeneration"


def required_options(manifest: Manifest) -> dict[str, Any]:
    """The server's options that are part of the setting. The command gives them, and the model checks them."""
    family, options = FAMILIES[manifest.model_type], dict[str, Any]()
    if family.own_size and manifest.config.image_size:
        options["mm_processor_kwargs"] = {"size": {"longest_edge": manifest.config.image_size}}
    if family.video:
        options["media_io_kwargs"] = {"video": {"video_backend": manifest.id}}
    return options
