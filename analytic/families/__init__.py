"""The model families, one file each. A new one is registered by adding it to FAMILIES."""

from typing import Any

from analytic.errors import InputError
from analytic.families.decoders import SHARED_DECODERS
from analytic.families.family import Family
from analytic.families.fields import Config
from analytic.families.gemma import GEMMA
from analytic.families.gemma4 import GEMMA4
from analytic.families.glm import GLM
from analytic.families.idefics import IDEFICS
from analytic.families.internvl import INTERNVL
from analytic.families.lfm import LFM
from analytic.families.llava import LLAVA
from analytic.families.mistral import MISTRAL3
from analytic.families.qwen import QWEN
from analytic.families.unsupported import advice

FAMILIES = {
    family.model_type: family for family in (*LLAVA, *QWEN, *IDEFICS, *INTERNVL, *GEMMA, *GEMMA4, *GLM, *MISTRAL3, *LFM)
}
DECODERS = {each.model_type: each for each in (*SHARED_DECODERS, *(family.decoder for family in FAMILIES.values()))}
VLLM_FAMILIES = {name: family.vllm for name, family in FAMILIES.items() if family.vllm}


def family_of(model: Any) -> Family:
    model_type = getattr(getattr(model, "config", None), "model_type", type(model).__name__)
    if model_type not in FAMILIES:
        if not hasattr(model, "config"):
            raise InputError(f"A {model_type} is not a transformers model.")
        raise unsupported(model.config.to_dict())
    return FAMILIES[model_type]


def unsupported(config: Config) -> InputError:
    return InputError(
        f"Models of type {config.get('model_type')!r} are not supported. {advice(config)} "
        f"The supported types are {', '.join(sorted(FAMILIES))}."
    )


def scaling_family(image_processor: Any) -> Family | None:
    """The family of an image processor that begins by scaling an image, whatever else is in the prompt."""
    name = type(image_processor).__name__.partition("ImageProcessor")[0]
    return next((family for family in FAMILIES.values() if name in family.scaling_processors), None)
