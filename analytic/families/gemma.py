"""Gemma 3: one tile for an image, whose tokens see each other in both directions."""

from functools import partial

from analytic.errors import InputError
from analytic.families.decoders import DecoderType
from analytic.families.family import Family, Vision
from analytic.families.fields import Config, size
from analytic.families.towers import SIGLIP, read_vit
from analytic.tiling import WholeImage


def _read(config: Config, image: Config, video: Config, hidden: int) -> Vision:
    if image.get("do_pan_and_scan"):
        raise InputError("Gemma 3's pan and scan cannot be costed. Turn do_pan_and_scan off in the processor.")
    vit = read_vit(config)
    tiling = WholeImage(vit.patches, size(config, "mm_tokens_per_image", 256), separators=4)
    return vit.with_projector((vit.tower.hidden, hidden)), tiling


def _layer_type(config: Config, layer: int) -> str:
    return "sliding_attention" if (layer + 1) % size(config, "sliding_window_pattern", 6) else "full_attention"


_DECODER = DecoderType(
    "gemma3_text",
    (26, 2304, 9216, 8, 4, 256, 262208, 131072),
    {"sliding_window": 4096, "tie_word_embeddings": True},
    _layer_type,
    {"norms": 4, "qk_norm": True},
    bidirectional_layers=lambda config: ("sliding_attention", "full_attention"),
)
_gemma = partial(Family, any_decoder=False, any_tower=True, tied=True, block_marks="token_type_ids")
GEMMA = [_gemma("gemma3", _DECODER, SIGLIP, _read, scaling_processors=("Gemma3",))]
