"""Idefics3, and SmolVLM, which adds video."""

from typing import Any

import numpy as np

from analytic.families.decoders import LLAMA
from analytic.families.family import Encoded, Family, Numbers, Vision, Vllm
from analytic.families.fields import Config, size
from analytic.families.towers import TowerType, read_vit
from analytic.tiling import SplitImage

_TOWER = TowerType((12, 1152, 3072, 16, 224, 32), rounds_positions=True)


def _read(config: Config, image: Config, video: Config, hidden: int) -> Vision:
    vit, fold = read_vit(config), size(config, "scale_factor", 2)
    tile_pixels = size(image.get("max_image_size") or {}, "longest_edge", vit.pixels)
    longest_edge = size(image.get("size") or {}, "longest_edge", 4 * tile_pixels)
    side = tile_pixels * vit.side // vit.pixels
    return vit.with_projector((vit.tower.hidden * fold**2, hidden)), SplitImage(
        patches=side**2,
        tokens=side**2 // fold**2,
        tile_pixels=tile_pixels,
        longest_edge=longest_edge if image.get("do_resize", True) else None,
        split=image.get("do_image_splitting", True),
        video=config["model_type"] == "smolvlm",
    )


def _vllm_frames(item: Encoded, config: Any) -> Numbers:
    side = config.vision_config.image_size // config.vision_config.patch_size
    return np.arange(item.tokens) // (side // config.scale_factor) ** 2


def _family(name: str, prefix: str) -> Family:
    vllm = Vllm(f"{name}.{prefix}ForConditionalGeneration", _vllm_frames)
    return Family(name, LLAMA, _TOWER, _read, vllm=vllm, scaling_processors=(prefix,), own_size=True)


IDEFICS = [_family("idefics3", "Idefics3"), _family("smolvlm", "SmolVLM")]
