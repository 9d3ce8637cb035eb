"""A type of model that is not supported gets advice that is true for it."""

import pytest
from transformers import AutoConfig
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES as VISION_TYPES

from analytic.configs import shape_from
from analytic.errors import InputError
from analytic.families import FAMILIES
from analytic.families.unsupported import RELATIVES


def refusal(config):
    with pytest.raises(InputError, match=r"are not supported.*llava_onevision") as error:
        shape_from(config, {}, {})
    return str(error.value)


@pytest.mark.parametrize(
    ("model_type", "advice"),
    [
        ("phi3", "names no vision encoder"),
        ("t5", "names no vision encoder"),
        ("mllama", "by cross-attention"),
        ("florence2", "encoder-decoder"),
        ("gemma3n", "related to gemma4"),
        ("qwen2_5_omni", "related to qwen2_5_vl"),
        ("llama4", "No family describes"),
        ("fuyu", "No family describes"),
    ],
)
def test_types_of_transformers_are_never_sent_to_look_for_a_conversion(model_type, advice):
    message = refusal(AutoConfig.for_model(model_type).to_dict())
    assert advice in message and "-hf" not in message


def test_only_an_original_that_was_converted_is_sent_to_its_conversion():
    own_code = {"auto_map": {"AutoModel": "modeling.Model"}, "vision_config": {}}
    assert "InternVL3-8B-hf" in refusal({"model_type": "internvl_chat", **own_code})
    message = refusal({"model_type": "moondream1", **own_code})
    assert "code of its own" in message and "-hf" not in message


def test_relatives_are_of_supported_types_and_are_not_supported_themselves():
    assert set(RELATIVES.values()) <= set(FAMILIES) and not set(RELATIVES) & set(FAMILIES)
    assert set(RELATIVES) - set(VISION_TYPES) == {"qwen2_5_omni", "qwen3_omni_moe"}
