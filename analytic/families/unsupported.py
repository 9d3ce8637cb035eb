"""Why a type of model is not supported, and what its user can do."""

import re
from collections.abc import Iterator, Mapping

from analytic.families.fields import Config

_CONVERSIONS = {
    "internvl_chat": "OpenGVLab/InternVL3-8B-hf",
    "llava_llama": "llava-hf/llava-1.5-7b-hf",
    "llava_mistral": "llava-hf/llava-v1.6-mistral-7b-hf",
    "llava_qwen": "llava-hf/llava-onevision-qwen2-7b-ov-hf",
}
"""Types in their authors' own layout, each with an example of a release that was converted to a supported type."""
_CROSS_ATTENDING = ("mllama", "idefics", "blip")
_ENCODER_DECODERS = ("florence2", "pix2struct", "t5gemma2", "udop", "vision-encoder-decoder")
RELATIVES = {
    "gemma3n": "gemma4",
    "gemma4_unified": "gemma4",
    "paligemma": "gemma3",
    "glm_ocr": "glm4v",
    "idefics2": "idefics3",
    "lfm3_vl": "lfm2_vl",
    "lighton_ocr": "mistral3",
    "llava_onevision1_5": "llava_onevision",
    "video_llava": "llava_next_video",
    "vipllava": "llava",
    "qwen2_5_omni": "qwen2_5_vl",
    "qwen2_5_omni_thinker": "qwen2_5_vl",
    "qwen3_omni_moe": "qwen3_vl_moe",
    "qwen3_omni_moe_thinker": "qwen3_vl_moe",
}
"""Each with the supported type that is nearest to it."""
_VISION_KEY = re.compile(r"vision|visual|image|img|video|patch_size|(^|_)(vit|mm)(_|$)")
_ADDING = "docs/architecture.md says how to add a family."


def advice(config: Config) -> str:
    """Only what the config, or its type, shows to be true."""
    model_type = config.get("model_type")
    if model_type in _CONVERSIONS:
        return (
            "This is its authors' own layout, which needs their code. "
            f"Give the release that was converted for transformers, such as {_CONVERSIONS[model_type]}."
        )
    if model_type in _CROSS_ATTENDING:
        return "Its language model reads images by cross-attention, so its prompt has no visual tokens to reduce."
    if model_type in RELATIVES:
        return f"It is related to {RELATIVES[model_type]}, which is supported, but is a type of its own. {_ADDING}"
    sees = any(map(_VISION_KEY.search, _keys(config)))
    if model_type in _ENCODER_DECODERS or (sees and config.get("is_encoder_decoder")):
        return "It is an encoder-decoder model, and only the prompt of a decoder-only language model can be reduced."
    if not sees:
        return "Its config names no vision encoder, so it has no visual tokens to reduce. Give a vision-language model."
    if config.get("auto_map"):
        return "This checkpoint comes with model code of its own, which is never run here."
    return f"No family describes its image tokens and layers yet. {_ADDING}"


def _keys(config: Config) -> Iterator[str]:
    for key, value in config.items():
        yield str(key)
        if isinstance(value, Mapping):
            yield from _keys(value)
