"""LFM2-VL: a SigLIP 2 encoder for any size, and a language model whose layers are mostly short convolutions."""

import math
from dataclasses import replace

from analytic.errors import InputError
from analytic.families.decoders import QK_NORM, DecoderType
from analytic.families.family import Family, Vision
from analytic.families.fields import Config, size
from analytic.families.towers import TowerType, read_tower
from analytic.shapes import Decoder
from analytic.tiling import TilesAndThumbnail


def _read(config: Config, image: Config, video: Config, hidden: int) -> Vision:
    if config.get("use_image_special_tokens") is False:
        raise InputError("Without use_image_special_tokens, nothing tells this model's tiles apart. Turn it on.")
    vision, fold = config["vision_config"], size(config, "downsample_factor", 2)
    tower, patch = read_tower(vision, (12, 768, 3072, 12, 16))
    inner = size(config, "projector_hidden_size", 2560)
    tower = replace(
        tower,
        projector=((tower.hidden * fold**2, inner), (inner, hidden)),
        pooling_head=vision.get("vision_use_head", True),
        position_table=size(vision, "num_patches", 256),
        padded=True,
    )
    return tower, TilesAndThumbnail(
        *(patch, fold),
        tokens=(size(image, "min_image_tokens", 64), size(image, "max_image_tokens", 256)),
        tolerance=float(image.get("max_pixels_tolerance", 2.0)),
        tile_pixels=size(image, "tile_size", 512) if image.get("do_image_splitting", True) else 0,
        tiles=(size(image, "min_tiles", 2), size(image, "max_tiles", 10)),
        thumbnail=image.get("use_thumbnail", True),
    )


def _layer_type(config: Config, layer: int) -> str:
    attending = config.get("full_attn_idxs")
    return "full_attention" if attending is None or layer in attending else "conv"


def _with_mlp(config: Config, decoder: Decoder) -> Decoder:
    """The config gives the width that an MLP with no gate would have."""
    mlp = size(config, "block_ff_dim", decoder.mlp)
    if config.get("block_auto_adjust_ff_dim", True):
        mlp, multiple = 2 * mlp // 3, size(config, "block_multiple_of", 256)
        if (factor := config.get("block_ffn_dim_multiplier", 1.0)) is not None:
            mlp = multiple * math.ceil(int(factor * mlp) / multiple)
    return replace(decoder, mlp=mlp)


_SIZES = (32, 2560, 12288, 32, 8, None, 65536, 128000)
_DECODER = DecoderType("lfm2", _SIZES, {"tie_word_embeddings": True}, _layer_type, QK_NORM, refine=_with_mlp)
LFM = [Family("lfm2_vl", _DECODER, TowerType(layout="siglip2"), _read, tied=True)]
