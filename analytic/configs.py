"""Read a model's shape from the settings that transformers saves, without importing transformers."""

import re

from analytic.errors import InputError
from analytic.families import DECODERS, FAMILIES, unsupported
from analytic.families.fields import Config
from analytic.quantization import quantized
from analytic.shapes import ModelShape


def shape_from(config: Config, image_processor: Config, video_processor: Config) -> ModelShape:
    """The shape of the model with this `config.json`. Omitted sizes take transformers' defaults."""
    try:
        return quantized(_shape(config, image_processor, video_processor), config.get("quantization_config") or {})
    except InputError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError, ZeroDivisionError, re.error) as error:
        raise InputError(
            f"The model's configuration is not in the layout that transformers saves ({error!r}). Check its files."
        ) from error


def _shape(config: Config, image_processor: Config, video_processor: Config) -> ModelShape:
    model_type = config.get("model_type")
    if model_type in DECODERS:
        return ModelShape(model_type, DECODERS[model_type].read(config))
    if model_type not in FAMILIES:
        raise unsupported(config)
    family = FAMILIES[model_type]
    if "text_config" not in config and not family.flat:
        raise InputError(
            f"This {model_type} config.json has no text_config, so it is not in transformers' own layout. "
            "Give the model's '-hf' release."
        )
    text = config.get("text_config") or config
    tied = config.get("tie_word_embeddings", family.tied) or (family.inherits_tie and text.get("tie_word_embeddings"))
    text_type = text.get("model_type", family.decoder.model_type) if family.any_decoder else family.decoder.model_type
    if text_type not in DECODERS:
        raise InputError(
            f"A language model of type {text_type!r} cannot be costed. The supported types are {', '.join(DECODERS)}."
        )
    decoder = DECODERS[text_type].read({**text, "tie_word_embeddings": tied})
    config = {**config, "tower_type": family.tower_type(config["vision_config"])}
    tower, tiling = family.read(config, image_processor, video_processor, decoder.hidden)
    return ModelShape(model_type, decoder, tower, tiling, idle_weights=family.idle_weights(config, decoder.hidden))
