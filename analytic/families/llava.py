"""LLaVA 1.5, with one tile for an image, and LLaVA-NeXT, NeXT-Video and OneVision, with AnyRes."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from analytic.errors import InputError
from analytic.families.decoders import LLAMA, QWEN2
from analytic.families.family import Encoded, Family, Numbers, TokenRun, Vision, Vllm, join_frames
from analytic.families.fields import Config, size
from analytic.families.towers import CLIP, SHARED_TOWERS, SIGLIP, Vit, read_vit
from analytic.shapes import Tower
from analytic.tiling import WholeImage
from analytic.tiling.anyres import AnyRes, anyres_layout

_NEXT_PINPOINTS = [(336, 672), (672, 336), (672, 672), (1008, 336), (336, 1008)]
_ONEVISION_PINPOINTS = [(384 * rows, 384 * cols) for rows in range(1, 7) for cols in range(1, 7)]


def _tower(config: Config, vit: Vit, hidden: int) -> Tower:
    features = config.get("vision_feature_layer")
    width = vit.tower.hidden * (len(features) if isinstance(features, list | tuple) else 1)
    return vit.with_projector((width, hidden), (hidden, hidden))


def _read(config: Config, image: Config, video: Config, hidden: int) -> Vision:
    vit, drops_first = read_vit(config), config.get("vision_feature_select_strategy", "default") == "default"
    return _tower(config, vit, hidden), WholeImage(vit.patches, vit.patches - drops_first)


def _read_anyres(config: Config, image: Config, video: Config, hidden: int) -> tuple[Tower, AnyRes]:
    vit, onevision = read_vit(config), config["model_type"] == "llava_onevision"
    canvases = config.get("image_grid_pinpoints") or (_ONEVISION_PINPOINTS if onevision else _NEXT_PINPOINTS)
    tiling = AnyRes(tuple((int(height), int(width)) for height, width in canvases), vit.pixels, vit.side, vit.patches)
    if onevision:
        most = int(config.get("vision_aspect_ratio", "anyres_max_9").removeprefix("anyres_max_"))
        tiling = replace(tiling, max_patches=most, video_tokens=math.ceil(vit.side / 2) ** 2, onevision=True)
    elif config["model_type"] == "llava_next_video":
        if config.get("spatial_pool_mode") == "conv":
            raise InputError("A video model that pools frames by convolution cannot be costed.")
        tiling = replace(tiling, video_tokens=(vit.side // size(config, "spatial_pool_stride", 2)) ** 2)
    return _tower(config, vit, hidden), tiling


def _side(config: Any) -> int:
    return config.vision_config.image_size // config.vision_config.patch_size


def _frames(run: TokenRun, config: Any) -> Numbers:
    tower = config.vision_config.model_type
    if tower == "pixtral":  # Its rows are separated by text tokens, so no run is a whole frame.
        raise InputError("LLaVA models with a Pixtral vision tower are not supported.")
    # The config's image_seq_length is often a stale default, so count what the tower gives.
    class_tokens = (tower == "clip_vision_model") - (config.vision_feature_select_strategy == "default")
    return run.every(_side(config) ** 2 + class_tokens)


def _anyres_frames(run: TokenRun, config: Any) -> Numbers:
    """The newlines give each image's rows and columns. Its first line also holds its base image.

    A wide, thin strip has no rows at all, so its base image runs on into the next image's first line.
    """
    side = _side(config)
    if run.is_video:
        is_onevision = config.model_type == "llava_onevision"
        return run.every((math.ceil(side / 2) if is_onevision else side // config.spatial_pool_stride) ** 2)
    lines = np.diff(np.flatnonzero(run.newline), prepend=-1).tolist()
    widest = max(width for _, width in config.image_grid_pinpoints) // config.vision_config.image_size * side
    base_alone = anyres_layout(0, 0, side)
    images: list[Numbers] = []
    while lines:
        while lines[0] > side**2 + widest + 1:
            images.append(base_alone)
            lines[0] -= side**2
        columns, rows = lines[0] - side**2 - 1, 1
        while rows < len(lines) and lines[rows] == columns + 1:
            rows += 1
        images.append(anyres_layout(rows, columns, side))
        lines = lines[rows:]
    images += [base_alone] * ((len(run.newline) - sum(map(len, images))) // side**2)
    if sum(map(len, images)) != len(run.newline):
        raise InputError("These image features do not have the rows and newlines that this model's tiles have.")
    return join_frames(images)


def _vllm_anyres_frames(item: Encoded, config: Any) -> Numbers:
    if item.modality == "video":
        return _anyres_frames(TokenRun(True, np.arange(item.tokens) == item.tokens - 1, None), config)
    settings = config.to_dict() | {"tower_type": SHARED_TOWERS[config.vision_config.model_type]}
    _, tiling = _read_anyres(settings, {}, {}, config.text_config.hidden_size)
    height, width = item.size
    return anyres_layout(*tiling.cells(width, height), tiling.side)


_VLLM = Vllm("llava.LlavaForConditionalGeneration", lambda item, config: np.zeros(item.tokens, np.int64))
_VLLM_NEXT = Vllm("llava_next.LlavaNextForConditionalGeneration", _vllm_anyres_frames)
# vLLM cuts each of a prompt's several images into tiles, and transformers does not.
_VLLM_ONEVISION = Vllm(
    "llava_onevision.LlavaOnevisionForConditionalGeneration", _vllm_anyres_frames, video=True, several_images=False
)
_llava = partial(Family, any_tower=True, inherits_tie=True)

LLAVA = [
    _llava("llava", LLAMA, CLIP, _read, _frames, _VLLM, scaling_processors=("CLIP", "Siglip")),
    _llava("llava_next", LLAMA, CLIP, _read_anyres, _anyres_frames, _VLLM_NEXT, inherits_tie=False),
    _llava("llava_next_video", LLAMA, CLIP, _read_anyres, _anyres_frames),
    _llava("llava_onevision", QWEN2, SIGLIP, _read_anyres, _anyres_frames, _VLLM_ONEVISION, video_newlines=1),
]
