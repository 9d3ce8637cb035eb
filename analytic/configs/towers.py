"""The vision side of each model family: its encoder, projector and preprocessing."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from analytic.configs.fields import Config, size
from analytic.errors import InputError
from analytic.shapes import AnyRes, CroppedImage, NativeResolution, Preprocessing, SplitImage, Tower, WholeImage

Vision = tuple[Tower, Preprocessing]

_SIZES = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "image_size", "patch_size")
_ENCODERS = {
    "clip_vision_model": (12, 768, 3072, 12, 224, 32),
    "siglip_vision_model": (12, 768, 3072, 12, 224, 16),
    "internvl_vision": (24, 1024, 4096, 16, 448, 14),
    "idefics3_vision": (12, 1152, 3072, 16, 224, 32),
}
_NEXT_PINPOINTS = [(336, 672), (672, 336), (672, 672), (1008, 336), (336, 1008)]
_ONEVISION_PINPOINTS = [(384 * rows, 384 * cols) for rows in range(1, 7) for cols in range(1, 7)]


@dataclass(frozen=True)
class _Encoder:
    """A ViT of fixed resolution, before its projector is known."""

    tower: Tower
    pixels: int
    side: int
    patches: int


def _encoder(config: Config, model_type: str, any_type: bool = True) -> _Encoder:
    vision = config["vision_config"]
    model_type = vision.get("model_type", model_type) if any_type else model_type
    if model_type not in _ENCODERS:
        raise InputError(
            f"A vision encoder of type {model_type!r} cannot be costed. The supported types are {', '.join(_ENCODERS)}."
        )
    layers, hidden, mlp, heads, pixels, patch = map(size, [vision] * 6, _SIZES, _ENCODERS[model_type])
    head = model_type == "siglip_vision_model" and vision.get("vision_use_head", True)
    tower = Tower(layers, hidden, mlp, heads, size(vision, "num_channels", 3) * patch**2, (), pooling_head=head)
    class_token = model_type in ("clip_vision_model", "internvl_vision")
    return _Encoder(tower, pixels, pixels // patch, (pixels // patch) ** 2 + class_token)


def _llava_tower(config: Config, encoder: _Encoder, hidden: int) -> Tower:
    features = config.get("vision_feature_layer")
    width = encoder.tower.hidden * (len(features) if isinstance(features, list | tuple) else 1)
    return replace(encoder.tower, projector=((width, hidden), (hidden, hidden)))


def _llava(config: Config, image: Config, video: Config, hidden: int) -> Vision:
    encoder = _encoder(config, "clip_vision_model")
    drops_first = config.get("vision_feature_select_strategy", "default") == "default"
    return _llava_tower(config, encoder, hidden), WholeImage(encoder.patches, encoder.patches - drops_first)


def _anyres(config: Config, image: Config, video: Config, hidden: int) -> Vision:
    onevision = config["model_type"] == "llava_onevision"
    encoder = _encoder(config, "siglip_vision_model" if onevision else "clip_vision_model")
    canvases = config.get("image_grid_pinpoints") or (_ONEVISION_PINPOINTS if onevision else _NEXT_PINPOINTS)
    pinpoints = tuple((int(height), int(width)) for height, width in canvases)
    scheme = AnyRes(pinpoints, encoder.pixels, encoder.side, encoder.patches)
    if onevision:
        most = int(config.get("vision_aspect_ratio", "anyres_max_9").removeprefix("anyres_max_"))
        scheme = replace(scheme, max_patches=most, video_tokens=math.ceil(encoder.side / 2) ** 2, onevision=True)
    elif config["model_type"] == "llava_next_video":
        if config.get("spatial_pool_mode") == "conv":
            raise InputError("A video model that pools frames by convolution cannot be costed.")
        scheme = replace(scheme, video_tokens=(encoder.side // size(config, "spatial_pool_stride", 2)) ** 2)
    return _llava_tower(config, encoder, hidden), scheme


def _internvl(config: Config, image: Config, video: Config, hidden: int) -> Vision:
    encoder = _encoder(config, "internvl_vision", any_type=False)
    fold = int(1 / config.get("downsample_ratio", 0.5))
    tower = replace(encoder.tower, projector=((encoder.tower.hidden * fold**2, hidden), (hidden, hidden)))
    tiles = size(image, "min_patches", 1), size(image, "max_patches", 12)
    return tower, CroppedImage(encoder.patches, (encoder.side // fold) ** 2, encoder.pixels, *tiles)


def _gemma3(config: Config, image: Config, video: Config, hidden: int) -> Vision:
    if image.get("do_pan_and_scan"):
        raise InputError("Gemma 3's pan and scan cannot be costed. Turn do_pan_and_scan off in the processor.")
    encoder = _encoder(config, "siglip_vision_model")
    tower = replace(encoder.tower, projector=((encoder.tower.hidden, hidden),))
    return tower, WholeImage(encoder.patches, size(config, "mm_tokens_per_image", 256), separators=4)


def _idefics3(config: Config, image: Config, video: Config, hidden: int) -> Vision:
    encoder = _encoder(config, "idefics3_vision", any_type=False)
    fold = size(config, "scale_factor", 2)
    tile_pixels = size(image.get("max_image_size") or {}, "longest_edge", encoder.pixels)
    longest_edge = size(image.get("size") or {}, "longest_edge", 4 * tile_pixels)
    side = tile_pixels * encoder.side // encoder.pixels
    return replace(encoder.tower, projector=((encoder.tower.hidden * fold**2, hidden),)), SplitImage(
        patches=side**2,
        tokens=side**2 // fold**2,
        tile_pixels=tile_pixels,
        longest_edge=longest_edge if image.get("do_resize", True) else None,
        split=image.get("do_image_splitting", True),
        video=config["model_type"] == "smolvlm",
    )


def _qwen(config: Config, image: Config, video: Config, hidden: int) -> Vision:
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
    )
    video_token_area = 32**2 if third else 28**2
    cap = size(video, "max_video_tokens", 768 if third else 128000)
    return tower, NativeResolution(
        token_pixels=patch * fold,
        patches_per_token=fold**2,
        frames_per_token=frames,
        image_pixels=_area(image, 56**2, 1280 * 28**2),
        video_pixels=_area(
            {"size": video.get("size")} if third else video, 128 * video_token_area, 768 * video_token_area
        ),
        timestamped=third,
        video_token_cap=cap if video.get("cap_pixels_per_frame") else None,
        window_tokens=size(vision, "window_size", 112) // (patch * fold) if windowed else 0,
    )


def _area(processor: Config, least: int, most: int) -> tuple[int, int]:
    edges = processor.get("size") or {}
    return (
        size(processor, "min_pixels", size(edges, "shortest_edge", least)),
        size(processor, "max_pixels", size(edges, "longest_edge", most)),
    )


@dataclass(frozen=True)
class Family:
    read: Callable[[Config, Config, Config, int], Vision]
    """From the model's, image processor's and video processor's settings, and the LLM's hidden size."""
    decoder: str
    any_decoder: bool = True
    """Whether `text_config` may name another type of decoder."""
    flat: bool = False
    """Whether the decoder's sizes may stand at the top of the config."""
    tied: bool = False
    """The default of `tie_word_embeddings`."""
    inherits_tie: bool = False
    """Whether `text_config` can turn that on."""


FAMILIES = {
    "llava": Family(_llava, "llama", inherits_tie=True),
    "llava_next": Family(_anyres, "llama"),
    "llava_next_video": Family(_anyres, "llama", inherits_tie=True),
    "llava_onevision": Family(_anyres, "qwen2", inherits_tie=True),
    # transformers ties by default, but not when the checkpoint holds a head of its own. Untied never understates.
    "internvl": Family(_internvl, "qwen2"),
    "gemma3": Family(_gemma3, "gemma3_text", any_decoder=False, tied=True),
    "idefics3": Family(_idefics3, "llama"),
    "smolvlm": Family(_idefics3, "llama"),
    "qwen2_vl": Family(_qwen, "qwen2_vl_text", any_decoder=False, flat=True, inherits_tie=True),
    "qwen2_5_vl": Family(_qwen, "qwen2_5_vl_text", any_decoder=False, flat=True, inherits_tie=True),
    "qwen3_vl": Family(_qwen, "qwen3_vl_text", any_decoder=False),
    "qwen3_vl_moe": Family(_qwen, "qwen3_vl_moe_text", any_decoder=False),
    "qwen3_5": Family(_qwen, "qwen3_5_text", any_decoder=False),
}
