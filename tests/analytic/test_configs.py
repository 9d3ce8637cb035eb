import json
from copy import deepcopy

import pytest
import torch
from pydantic import TypeAdapter
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from aim_tune.model_files import read_model
from analytic.configs import shape_from
from analytic.deployment import Deployment
from analytic.devices import find_device
from analytic.errors import InputError
from analytic.families import DECODERS, FAMILIES
from analytic.memory import weight_bytes
from analytic.presets import PRESETS
from analytic.shapes import ModelShape
from tests.tiny import CONFIGS
from tests.tiny import FAMILIES as RUNNABLE

UNTIED = {family: {"tie_word_embeddings": False} for family in ("internvl", "mistral3")}


def shape_of(config):
    return shape_from(config, {}, {})


def completed(config):
    """The config once transformers has filled in all that it omits."""
    return AutoConfig.for_model(**deepcopy(config))


def test_what_runs_is_what_can_be_costed():
    assert set(FAMILIES) == set(RUNNABLE)


@pytest.mark.parametrize("family", FAMILIES)
def test_omitted_sizes_are_transformers_defaults(family):
    bare = {"model_type": family, "text_config": {"vocab_size": 200_000}, "vision_config": {"num_channels": 3}}
    assert shape_of(bare) == shape_of(completed(bare | UNTIED.get(family, {})).to_dict())


@pytest.mark.parametrize("model_type", DECODERS)
@pytest.mark.parametrize("sizes", [{}, {"num_hidden_layers": 90, "use_sliding_window": True}])
def test_omitted_decoder_sizes_and_layer_types_are_transformers_defaults(model_type, sizes):
    bare = {"model_type": model_type, **sizes}
    assert shape_of(bare) == shape_of(completed(bare).to_dict())


@pytest.mark.parametrize("family", FAMILIES)
def test_shapes_survive_storage(family):
    shape, adapter = shape_of({"model_type": family, **CONFIGS[family]}), TypeAdapter(ModelShape)
    assert adapter.validate_json(adapter.dump_json(shape)) == shape


def test_real_configs_give_the_weights_of_the_real_models(shared_data):
    folders = sorted((shared_data / "configs").iterdir())
    assert len(folders) >= 8
    for folder in folders:
        shape = read_model(str(folder)).shape
        with torch.device("meta"):
            kind = AutoModelForImageTextToText if shape.tower else AutoModelForCausalLM
            model = kind.from_config(AutoConfig.from_pretrained(folder, **UNTIED.get(shape.model_type, {})))
        predicted = weight_bytes(shape, Deployment(find_device("a100")))
        assert predicted == pytest.approx(2 * model.num_parameters(), rel=0.003), folder.name


@pytest.mark.parametrize("name", PRESETS)
def test_presets_are_the_published_models(shared_data, name):
    preset = PRESETS[name]
    real = read_model(str(shared_data / "configs" / preset.hub_id.split("/")[1])).shape
    # The Hub's copies pad the vocabulary.
    assert vars(real.decoder) == vars(preset.shape.decoder) | {"vocab": preset.shape.decoder.vocab + 64}
    assert (real.tower, real.preprocessing) == (preset.shape.tower, preset.shape.preprocessing)


@pytest.mark.parametrize(
    ("scheme", "bits"),
    [
        ({"quant_method": "awq", "bits": 4}, 4),
        ({"quant_method": "bitsandbytes", "load_in_8bit": True}, 8),
        ({"quant_method": "fp8"}, 8),
        ({"config_groups": {"group_0": {"weights": {"num_bits": 4}}}}, 4),
        ({"quant_method": "novel"}, 16),
    ],
)
def test_a_quantized_checkpoint_states_its_width(scheme, bits):
    assert shape_of({"model_type": "llama", "quantization_config": scheme}).weight_bits == bits


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "mllama"}, "'mllama' are not supported.*llava_onevision"),
        ({"text_config": {"model_type": "deepseek_v3"}}, "'deepseek_v3' cannot be costed"),
        ({"vision_config": {"model_type": "pixtral"}}, "'pixtral' cannot be costed"),
        ({"text_config": {"layer_types": ["chunked_attention"] * 32}}, "chunked_attention cannot be costed"),
        ({"text_config": {"hidden_size": "big"}}, "hidden_size = 'big'"),
        ({"text_config": {"num_attention_heads": 0}}, "num_attention_heads = 0"),
        ({"vision_config": [1]}, "not in the layout"),
    ],
)
def test_what_cannot_be_costed_is_refused(change, message):
    config = json.loads(json.dumps({"model_type": "llava", **CONFIGS["llava"], **change}))
    with pytest.raises(InputError, match=message):
        shape_of(config)
