"""The Qwen-VL models: images at their own size, and positions in time, row and column (M-RoPE)."""

from dataclasses import replace
from typing import Any

import numpy as np

from analytic.errors import InputError
from analytic.families.decoders import QK_NORM, QWEN_WINDOW, DecoderType, late_sliding
from analytic.families.family import Encoded, Family, Numbers, TokenRun, Vision, Vllm
from analytic.families.fields import Config, area, size
from analytic.families.towers import TowerType
from analytic.shapes import Tower
from analytic.tiling import NativeResolution


def _read(config: Config, image: Config, video: Config, hidden: int) -> Vision:
    family, vision = config["model_type"], config["vision_config"]
    third = family.startswith("qwen3")
    if family == "qwen2_vl":
        width = size(vision, "embed_dim", 1280)
        mlp = int(width * vision.get("mlp_ratio", 4))
    else:
        width = size(vision, "hidden_size", 1152 if third else 3584)
        mlp = size(vision, "intermediate_size", 4304 if third else 3420)
    layers, patch = size(vision, "depth", 27 if third else 32), size(vision, "patch_size", 16 if third else 14)
    fold, frames = size(vision, "spatial_merge_size", 2), size(vision, "temporal_patch_size", 2)
    deepstack = vision.get("deepstack_visual_indexes", (8, 16, 24)) if family.startswith("qwen3_vl") else ()
    merger = ((width * fold**2, width * fold**2), (width * fold**2, hidden))
    windowed = family == "qwen2_5_vl"
    unwindowed = vision.get("fullatt_block_indexes", (7, 15, 23, 31)) if windowed else range(layers)
    tower = Tower(
        *(layers, width, mlp, size(vision, "num_heads", 16)),
        patch_values=size(vision, "in_channels", 3) * frames * patch**2,
        projector=merger,
        deepstack=sum(layer < layers for layer in deepstack),
        packed=True,
        gated_mlp=windowed,
        windowed_layers=sum(layer not in unwindowed for layer in range(layers)),
        interpolates_positions=third,
    )
    video_token_area = 32**2 if third else 28**2
    cap = size(video, "max_video_tokens", 768 if third else 128000)
    return tower, NativeResolution(
        token_pixels=patch * fold,
        patches_per_token=fold**2,
        frames_per_token=frames,
        image_pixels=area(image, 56**2, 1280 * 28**2),
        video_pixels=area(
            {"size": video.get("size")} if third else video, 128 * video_token_area, 768 * video_token_area
        ),
        timestamped=third,
        video_token_cap=cap if video.get("cap_pixels_per_frame") else None,
        window_tokens=size(vision, "window_size", 112) // (patch * fold) if windowed else 0,
    )


def _frames(run: TokenRun, config: Any) -> Numbers:
    """A frame starts wherever the row and column return to their first values."""
    if not run.is_video:
        return run.every(len(run.newline))
    if run.positions is None or (len(run.newline) > 1 and (run.positions[1] == run.positions[2]).all()):
        raise InputError("The video's frames cannot be told apart without M-RoPE positions. Pass video_grid_thw.")
    return np.cumsum((run.positions[1:] == run.positions[1:, :1]).all(axis=0)) - 1


def _vllm_frames(item: Encoded, config: Any) -> Numbers:
    return np.arange(item.tokens) // (item.tokens // item.size[0])


def _hybrid_layer_type(config: Config, layer: int) -> str:
    return "linear_attention" if (layer + 1) % size(config, "full_attention_interval", 4) else "full_attention"


def _family(name: str, vllm_class: str, *decoder: Any, **decoder_options: Any) -> Family:
    text = DecoderType(f"{name}_text", *decoder, **decoder_options)
    vllm = Vllm(f"{vllm_class}ForConditionalGeneration", _vllm_frames, video=True)
    family = Family(name, text, TowerType(), _read, _frames, vllm, mrope=True, any_decoder=False)
    return replace(family, flat=True, inherits_tie=True) if name.startswith("qwen2") else family


_QWEN2_VL_TEXT = ((80, 8192, 29568, 64, 8, None, 152064, 32768), QWEN_WINDOW | {"max_window_layers": 80}, late_sliding)
_EXPERTS = {"tie_word_embeddings": True, "num_experts": 60, "num_experts_per_tok": 4, "moe_intermediate_size": 1408}
_GATED = QK_NORM | {"gated_attention": True}
_QWEN3_MOE_TEXT = ((24, 2048, 5632, 16, 16, None, 151936, 128000), _EXPERTS)
_QWEN3_5_TEXT = ((32, 4096, 12288, 16, 4, 256, 248320, 32768), {})
_SHARED_EXPERT = {
    "num_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512,
}  # fmt: skip
_QWEN3_5_MOE_TEXT = ((40, 2048, 512, 16, 2, 256, 248320, 32768), _SHARED_EXPERT)

QWEN = [
    _family("qwen2_vl", "qwen2_vl.Qwen2VL", *_QWEN2_VL_TEXT),
    _family("qwen2_5_vl", "qwen2_5_vl.Qwen2_5_VL", *_QWEN2_VL_TEXT),
    _family("qwen3_vl", "qwen3_vl.Qwen3VL", (32, 4096, 22016, 32, 32, 128, 151936, 128000), traits=QK_NORM),
    _family("qwen3_vl_moe", "qwen3_vl_moe.Qwen3VLMoe", *_QWEN3_MOE_TEXT, traits=QK_NORM),
    _family("qwen3_5", "qwen3_5.Qwen3_5", *_QWEN3_5_TEXT, _hybrid_layer_type, _GATED),
    _family("qwen3_5_moe", "qwen3_5.Qwen3_5Moe", *_QWEN3_5_MOE_TEXT, _hybrid_layer_type, _GATED),
]
