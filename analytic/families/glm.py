"""GLM-4.1V and its successors: Qwen's kind of encoder and positions, with a video's frames marked as images."""

from dataclasses import replace
from functools import partial

from analytic.families.decoders import DecoderType
from analytic.families.family import Family, Vision
from analytic.families.fields import Config, area, size
from analytic.families.towers import TowerType
from analytic.shapes import Decoder, Experts, Tower
from analytic.tiling import FramePairs


def _read(config: Config, image: Config, video: Config, hidden: int) -> Vision:
    vision = config["vision_config"]
    width, inner = size(vision, "hidden_size", 1536), size(vision, "intermediate_size", 13696)
    patch, fold = size(vision, "patch_size", 14), size(vision, "spatial_merge_size", 2)
    frames, out = size(vision, "temporal_patch_size", 2), size(vision, "out_hidden_size", 4096)
    tower = Tower(
        # The blocks' MLP is as wide as the output, and `intermediate_size` is the projector's.
        *(size(vision, "depth", 24), width, out, size(vision, "num_heads", 12)),
        patch_values=size(vision, "in_channels", 3) * frames * patch**2,
        projector=((width * fold**2, out), (out, out), (out, inner), (out, inner), (inner, out)),
        packed=True,
        gated_mlp=True,
        interpolates_positions=True,
    )
    says_seconds = video.get("video_processor_type") == "Glm46VVideoProcessor"  # "1.5 seconds", and not "1"
    limits = area(image, 112**2, 15000 * 28**2), area(video, 112**2, 60000 * 28**2)
    return tower, FramePairs(patch, fold, frames, *limits, timestamp_tokens=4 if says_seconds else 1)


def _with_experts(config: Config, decoder: Decoder) -> Decoder:
    width = size(config, "moe_intermediate_size", 1408)
    experts = Experts(
        count=size(config, "n_routed_experts", 128),
        active=size(config, "num_experts_per_tok", 8),
        mlp=width,
        dense_layers=tuple(range(min(decoder.layers, config.get("first_k_dense_replace", 1)))),
        shared_mlp=width * config.get("n_shared_experts", 1),
    )
    return replace(decoder, experts=experts)


_DENSE = DecoderType("glm4v_text", (40, 4096, 13696, 32, 2, None, 151552, 32768), traits={"norms": 4})
_SPARSE = DecoderType("glm4v_moe_text", (46, 4096, 10944, 96, 8, None, 151424, 65536), refine=_with_experts)
_TOWER = TowerType(layout="glm")
_glm = partial(Family, mrope=True, video_as_images=True, any_decoder=False, inherits_tie=True)

GLM = [
    _glm("glm4v", _DENSE, _TOWER, _read, flat=True),
    _glm("glm46v", _DENSE, _TOWER, _read),
    _glm("glm4v_moe", _SPARSE, _TOWER, _read),
]
